#include "fused_cuda/emulator.h"

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <stdexcept>

#include "common/element_types.h"
#include "cuda/fused/arguments.h"
#include "cuda/fused/prelude.h"
#include "cuda/fused/source.h"
#include "fused_cuda/fibers.h"
#include "fused_cuda/scratch_folder.h"

namespace mezzo::kernels::test {
namespace {

namespace gpu = fused::gpu;

/// A namespace does not hide the kernels' names, so each gets a prefix, and an untyped entry.
void write_module(const std::string& source, const std::string& prefix, std::ostream& out) {
  std::vector<std::string> names;
  for (int i = 0; source.find(gpu::kernel_name(i) + "(") != std::string::npos; ++i) {
    names.push_back(gpu::kernel_name(i));
  }
  out << "namespace " << prefix << " {\n";
  for (const std::string& name : names) out << "#define " << name << " " << prefix << name << "_\n";
  out << source.substr(gpu::kPrelude.size());
  for (const std::string& name : names) {
    out << "extern \"C\" void " << prefix << name << "(const Arguments* a) { " << name
        << "(*a); }\n#undef " << name << "\n";
  }
  out << "}\n";
}

void compile_for_host(const std::string& source, const std::string& library) {
  const std::vector<const char*> words = {MEZZO_HOST_COMPILER,
                                          "-std=c++17",
                                          "-shared",
                                          "-fPIC",
                                          "-pipe",
                                          "-w",
                                          "-ffp-contract=off",
                                          "-fsanitize=alignment,bounds",
                                          "-fsanitize-undefined-trap-on-error",
                                          "-include",
                                          MEZZO_HOST_SHIM,
                                          source.c_str(),
                                          "-o",
                                          library.c_str(),
                                          nullptr};
  pid_t child = 0;
  int status = 0;
  if (posix_spawnp(&child, words[0], nullptr, nullptr, const_cast<char**>(words.data()), environ) !=
          0 ||
      waitpid(child, &status, 0) != child || status != 0) {
    throw std::runtime_error("the generated source does not compile for the host");
  }
}

}  // namespace

template <typename Value>
Value& Emulator::symbol(const std::string& name) const {
  void* address = dlsym(library_, name.c_str());
  if (address == nullptr) throw std::runtime_error("the generated source lacks " + name);
  return *reinterpret_cast<Value*>(address);
}

Emulator::Emulator(const std::vector<gpu::Structure>& structures) {
  const ScratchFolder folder;
  const std::string source = folder.path() + "/kernels.cpp";
  const std::string library = folder.path() + "/kernels.so";
  std::ofstream out(source);
  out << gpu::kPrelude;
  for (const gpu::Structure& structure : structures) {
    const std::string prefix = "module" + std::to_string(prefixes_.size());
    if (!prefixes_.emplace(structure.key(), prefix).second) continue;
    write_module(gpu::generate_source(structure), prefix, out);
  }
  out.close();
  compile_for_host(source, library);
  library_ = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library_ == nullptr) throw std::runtime_error(dlerror());

  symbol<float (*)(float, int)>("emulated_shuffle") = shuffle_in_warp;
  symbol<void (*)()>("emulated_barrier") = wait_for_block;
  symbol<float (*)(uint16_t)>("from_fp16") = [](uint16_t bits) { return widen(Fp16{bits}); };
  symbol<uint16_t (*)(float)>("to_fp16") = [](float value) {
    Fp16 result{};
    narrow(value, result);
    return result.bits;
  };
}

Emulator::~Emulator() { dlclose(library_); }

void Emulator::run(const gpu::Plan& plan, bool backwards) const {
  // As a float it is NaN, so a result that depends on unwritten memory cannot pass.
  constexpr unsigned char kPoison = 0xff;
  constexpr int kMargin = 4096;
  std::vector<unsigned char> scratch(plan.scratch_bytes() + kMargin, kPoison);
  gpu::Arguments arguments;
  gpu::pack_arguments(plan, scratch.data(), arguments);

  const std::string& prefix = prefixes_.at(std::string(plan.structure.key()));
  const auto [shared, shared_end] = symbol<std::array<char*, 2>>("shared_memory");
  auto& block = symbol<unsigned>("blockIdx");
  auto& thread = symbol<unsigned>("threadIdx");
  for (int i = 0; i < plan.kernels; ++i) {
    auto& kernel = symbol<void(const void*)>(prefix + gpu::kernel_name(i));
    for (int64_t j = 0; j < plan.blocks[i]; ++j) {
      block = static_cast<unsigned>(backwards ? plan.blocks[i] - 1 - j : j);
      if (shared != nullptr) std::memset(shared, kPoison, shared_end - shared);
      run_block(plan.structure.threads(), (block % 2 == 1) != backwards, thread,
                [&] { kernel(&arguments); });
    }
  }
  if (std::count(scratch.end() - kMargin, scratch.end(), kPoison) != kMargin) {
    throw std::runtime_error("a kernel wrote past the end of its scratch");
  }
}

}  // namespace mezzo::kernels::test
