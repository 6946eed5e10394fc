// Preloaded, this makes DEFAULT_DEVICE the device of every tensor that a program creates without naming one. So the
// idioms, which are written for the CPU, run on a GPU. It leaves mezzo's own tensors alone.
#include <dlfcn.h>
#include <execinfo.h>
#include <torch/library.h>
#include <torch/types.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

namespace {

constexpr auto kKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

bool isCalledByMezzo() {
  std::array<void*, 32> frames{};
  for (int i = 0, count = backtrace(frames.data(), frames.size()); i < count; ++i) {
    Dl_info info{};
    if (dladdr(frames[i], &info) == 0) continue;
    const std::string_view path = info.dli_fname, file = path.substr(path.rfind('/') + 1);
    const auto is = [&](std::string_view library) { return file.substr(0, library.size()) == library; };
    if (!is("libtorch") && !is("libdefault_device")) return is("libmezzo");
  }
  return false;
}

void chooseDevice(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  static const c10::Device chosen(std::getenv("DEFAULT_DEVICE"));
  const auto arguments = stack->end() - static_cast<std::ptrdiff_t>(op.schema().arguments().size());
  const auto device = op.schema().argumentIndexWithName("device");
  const bool isFactory =
      device && std::none_of(arguments, stack->end(), [](const auto& each) { return each.isTensor(); });
  if (isFactory && arguments[*device].isNone() && !isCalledByMezzo()) arguments[*device] = chosen;
  const c10::impl::ExcludeDispatchKeyGuard inside(kKey);
  op.callBoxed(stack);
}

TORCH_LIBRARY_IMPL(_, TESTING_ONLY_GenericMode, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&chooseDevice>());
  c10::impl::tls_set_dispatch_key_included(kKey, true);
}

}  // namespace
