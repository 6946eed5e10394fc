#include "env/resident_memory.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <string>

namespace mezzo::detail::env {

// No stream, since the allocator calls this often, and under its lock.
size_t resident_bytes() {
  const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
  if (file < 0) return 0;
  std::array<char, 128> text{};
  const bool was_read = read(file, text.data(), text.size() - 1) > 0;
  close(file);
  char* second_number = nullptr;
  if (!was_read || std::strtoull(text.data(), &second_number, 10) == 0) return 0;
  return std::strtoull(second_number, nullptr, 10) * getpagesize();
}

// getrusage would also count the time before a reset.
size_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  size_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:" && status >> kibibytes) return kibibytes << 10;
  }
  return resident_bytes();
}

void reset_peak_resident_bytes() { std::ofstream("/proc/self/clear_refs") << 5; }

}  // namespace mezzo::detail::env
