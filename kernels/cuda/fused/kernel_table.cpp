#include "cuda/fused/kernel_table.h"

#include <cstdio>
#include <exception>
#include <system_error>
#include <utility>

#include "cuda/fused/background.h"
#include "cuda/fused/source.h"

namespace mezzo::kernels::fused::gpu {

KernelTable::KernelTable(Compile compile) : compile_(std::move(compile)) {}

Module* KernelTable::find(const Structure& structure, int architecture, bool waits) {
  if (is_forked_child()) return nullptr;
  Module* module = nullptr;
  std::unique_lock lock(mutex_);
  for (auto [at, end] = modules_.equal_range(structure.key()); at != end; ++at) {
    if (at->second->architecture == architecture) module = at->second.get();
  }
  const bool is_new = module == nullptr;
  if (is_new) {
    auto made = std::make_unique<Module>();
    made->structure = structure;
    made->architecture = architecture;
    module = made.get();
    modules_.emplace(module->structure.key(), std::move(made));
  }
  lock.unlock();
  if (is_new && !waits) {
    compile_in_background(*module);
    return nullptr;
  }
  // On this thread, so as not to wait for the other kernels in the queue too.
  if (waits && module->state == Module::State::waiting) compile(*module);
  return module->state == Module::State::compiled ? module : nullptr;
}

void KernelTable::compile_in_background(Module& module) {
  try {
    run_in_background([this, &module] { compile(module); });
  } catch (const std::system_error& error) {
    give_up(module, std::string("no thread could be started to compile them: ") + error.what());
  }
}

void KernelTable::compile(Module& module) {
  const std::lock_guard lock(module.compiling);
  if (module.state != Module::State::waiting) return;
  try {
    module.image = compile_(generate_source(module.structure), module.architecture);
    module.state = Module::State::compiled;
  } catch (const std::exception& error) {
    give_up(module, error.what());
  }
}

void KernelTable::give_up(Module& module, const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (reasons_.insert(reason).second) {
    std::fprintf(stderr, "mezzo: some GPU ops will run unfused, which is slower, because %s\n",
                 reason.c_str());
  }
  module.state = Module::State::failed;
}

}  // namespace mezzo::kernels::fused::gpu
