#include "cuda/fused/nvrtc_compiler.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <stdexcept>
#include <utility>
#include <vector>

namespace mezzo::kernels::fused::gpu {
namespace {

// NVRTC is not linked, so that a program still starts where the loader would not find it.
void* open_nvrtc() {
  const std::string name = "libnvrtc.so." + std::to_string(CUDART_VERSION / 1000);
  std::vector<std::string> paths = {name};
  // Toolkits, conda and pip's CUDA 13 have it beside the runtime. pip's CUDA 12 has it next door.
  if (Dl_info runtime{}; dladdr(dlsym(RTLD_DEFAULT, "cudaGetDevice"), &runtime) != 0) {
    const std::string file = runtime.dli_fname;
    const std::string folder = file.substr(0, file.rfind('/') + 1);
    paths.push_back(folder + name);
    paths.push_back(folder + "../../cuda_nvrtc/lib/" + name);
  }
  for (const std::string& path : paths) {
    if (void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  }
  throw std::runtime_error(name + " was not found. Install NVRTC, or add its folder to " +
                           "LD_LIBRARY_PATH.");
}

void* find_in_nvrtc(void* library, const char* name) {
  if (void* function = dlsym(library, name)) return function;
  throw std::runtime_error(std::string("NVRTC lacks ") + name + ". Install a newer one.");
}

struct Nvrtc {
  void* library = open_nvrtc();

  // NOLINTBEGIN(bugprone-macro-parentheses): it declares a member.
#define MEZZO_NVRTC(name)       \
  decltype(&nvrtc##name) name = \
      reinterpret_cast<decltype(name)>(find_in_nvrtc(library, "nvrtc" #name))
  // NOLINTEND(bugprone-macro-parentheses)
  MEZZO_NVRTC(Version);
  MEZZO_NVRTC(GetErrorString);
  MEZZO_NVRTC(GetNumSupportedArchs);
  MEZZO_NVRTC(GetSupportedArchs);
  MEZZO_NVRTC(CreateProgram);
  MEZZO_NVRTC(DestroyProgram);
  MEZZO_NVRTC(CompileProgram);
  MEZZO_NVRTC(GetProgramLogSize);
  MEZZO_NVRTC(GetProgramLog);
  MEZZO_NVRTC(GetCUBINSize);
  MEZZO_NVRTC(GetCUBIN);
  MEZZO_NVRTC(GetPTXSize);
  MEZZO_NVRTC(GetPTX);
#undef MEZZO_NVRTC

  void check(nvrtcResult result, const std::string& log = "") const {
    if (result == NVRTC_SUCCESS) return;
    throw std::runtime_error(std::string("NVRTC failed with ") + GetErrorString(result) +
                             (log.empty() ? "." : ":\n" + log));
  }

  int version() const {
    int major = 0;
    int minor = 0;
    check(Version(&major, &minor));
    return 100 * major + minor;
  }

  /// The newest that NVRTC knows and that is no newer than the device.
  int nearest_architecture(int wanted) const {
    int count = 0;
    check(GetNumSupportedArchs(&count));
    std::vector<int> known(count);
    check(GetSupportedArchs(known.data()));
    int nearest = 0;
    for (const int each : known) nearest = each <= wanted ? std::max(nearest, each) : nearest;
    if (nearest > 0) return nearest;
    throw std::runtime_error("this GPU (sm_" + std::to_string(wanted) +
                             ") is too old for NVRTC. Use a LibTorch for an older CUDA.");
  }

  template <typename GetSize, typename Get>
  std::string read(nvrtcProgram program, GetSize get_size, Get get) const {
    size_t size = 0;
    check(get_size(program, &size));
    std::string bytes(size, '\0');
    check(get(program, bytes.data()));
    return bytes;
  }

  std::string compile(const std::string& source, const std::vector<const char*>& options,
                      bool is_native) const {
    nvrtcProgram program = nullptr;
    check(CreateProgram(&program, source.c_str(), "mezzo_fused.cu", 0, nullptr, nullptr));
    const std::unique_ptr<nvrtcProgram, decltype(DestroyProgram)> owner(&program, DestroyProgram);
    const nvrtcResult result =
        CompileProgram(program, static_cast<int>(options.size()), options.data());
    const std::string log = read(program, GetProgramLogSize, GetProgramLog);
    check(result, log.substr(0, log.find('\0')));
    return is_native ? read(program, GetCUBINSize, GetCUBIN) : read(program, GetPTXSize, GetPTX);
  }
};

}  // namespace

std::string compile_with_nvrtc(const std::string& source, int architecture,
                               const DiskCache& cache) {
  static const Nvrtc nvrtc;
  const int version = nvrtc.version();
  const int nearest = nvrtc.nearest_architecture(architecture);
  const bool is_native = nearest == architecture;
  const std::string target =
      (is_native ? "--gpu-architecture=sm_" : "--gpu-architecture=compute_") +
      std::to_string(nearest);
  std::vector<const char*> options = {target.c_str(), "--std=c++17", "--fmad=false",
                                      "--disable-warnings"};
  // From 12.9 it has a cache of its own, for which it calls the driver.
  if (version >= 1209) options.push_back("--no-cache");

  std::string key = "NVRTC " + std::to_string(version);
  for (const char* option : options) key.append(" ").append(option);
  key.append("\n").append(source);
  if (std::optional<std::string> image = cache.find(key)) return std::move(*image);
  std::string image = nvrtc.compile(source, options, is_native);
  cache.store(key, image);
  return image;
}

}  // namespace mezzo::kernels::fused::gpu
