#include "audit/call_stack.h"

#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <filesystem>

namespace mezzo::detail::audit {
namespace {

bool is_library(const std::string& file_name) {
  constexpr std::array kStarts{"libmezzo.so",  "libtorch.so", "libtorch_cpu.", "libtorch_cuda.",
                               "libc10.so",    "libc.so",     "libc-",         "libpthread",
                               "libstdc++.so", "libgomp",     "libomp",        "libiomp"};
  return std::any_of(kStarts.begin(), kStarts.end(),
                     [&](const char* start) { return file_name.rfind(start, 0) == 0; });
}

struct BinarySearch {
  uintptr_t address;
  const char* path = nullptr;
  uintptr_t base = 0;
};

int look_in_binary(dl_phdr_info* binary, size_t /*size*/, void* data) {
  auto& search = *static_cast<BinarySearch*>(data);
  for (int i = 0; i < binary->dlpi_phnum; ++i) {
    const auto& segment = binary->dlpi_phdr[i];
    if (segment.p_type == PT_LOAD &&
        search.address - binary->dlpi_addr - segment.p_vaddr < segment.p_memsz) {
      search.path = binary->dlpi_name;
      search.base = binary->dlpi_addr;
      return 1;
    }
  }
  return 0;
}

}  // namespace

CallStack current_call_stack() {
  // Enough to get out of the libraries, and into the program.
  CallStack stack(64);
  stack.resize(backtrace(stack.data(), static_cast<int>(stack.size())));
  return stack;
}

std::optional<Call> programs_call_at(const void* return_address) {
  BinarySearch search{reinterpret_cast<uintptr_t>(return_address) - 1};
  if (dl_iterate_phdr(look_in_binary, &search) == 0) return std::nullopt;
  const std::filesystem::path loaded = *search.path != '\0' ? search.path : "/proc/self/exe";
  if (is_library(loaded.filename())) return std::nullopt;
  std::error_code error;
  const std::filesystem::path path = std::filesystem::canonical(loaded, error);
  return Call{error ? loaded : path, search.address - search.base};
}

}  // namespace mezzo::detail::audit
