#include "recompute/replay.h"

#include <ATen/Context.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <mutex>

#include "region/dispatch.h"
#include "region/region.h"
#include "weights/plain_ops.h"

namespace mezzo::detail {
namespace {

thread_local BufferUndo* innermost_undo = nullptr;

}  // namespace

RandomState::RandomState(const std::vector<at::Tensor>& tensors) {
  std::vector<c10::Device> devices{c10::kCPU};
  for (const at::Tensor& tensor : tensors) {
    if (tensor.defined() && tensor.is_cuda() &&
        std::find(devices.begin(), devices.end(), tensor.device()) == devices.end()) {
      devices.push_back(tensor.device());
    }
  }
  // The tensors that a lambda captures cannot be seen.
  if (devices.size() == 1 && at::hasCUDA()) devices.emplace_back(c10::kCUDA);
  const PlainOps plain;
  for (const c10::Device device : devices) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::lock_guard lock(generator.mutex());
    states_.emplace_back(generator, generator.get_state());
  }
}

void RandomState::swap() {
  const PlainOps plain;
  for (auto& [generator, state] : states_) {
    const std::lock_guard lock(generator.mutex());
    generator.set_state(std::exchange(state, generator.get_state()));
  }
}

BufferUndo::BufferUndo() : outer_(std::exchange(innermost_undo, this)) {}

BufferUndo::~BufferUndo() {
  innermost_undo = outer_;
  const PlainOps plain;
  // Through an alias with a version of its own, since autograd may have saved the buffer.
  for (const auto& [buffer, before] : saved_) buffer.variable_data().copy_(before);
}

BufferUndo* BufferUndo::current() { return innermost_undo; }

void BufferUndo::before_write(const at::Tensor& buffer) {
  const auto is_saved = [&](const auto& entry) { return entry.first.is_same(buffer); };
  if (std::any_of(saved_.begin(), saved_.end(), is_saved)) return;
  const PlainOps plain;
  saved_.emplace_back(buffer, buffer.clone());
}

CallContext::CallContext(const std::vector<at::Tensor>& tensors)
    : settings_(settings()), mode_(current_mode()), random_(tensors) {
  settings_.stopwatch = nullptr;
}

void CallContext::enter(c10::function_ref<void()> body) const {
  RandomState random = random_;
  random.swap();
  const auto swap_back = c10::make_scope_exit([&] { random.swap(); });
  Settings chosen = settings_;
  const SettingsScope scope(chosen);
  const c10::AutoGradMode with_gradients(true);
  const RegionGuard region(mode_);
  // Even with no region, the ops must be seen for BufferUndo to learn of their writes.
  register_op_rules();
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  const c10::impl::ForceDispatchKeyGuard seen(keys.included_.add(kRegionKey),
                                              keys.excluded_.remove(kRegionKey));
  body();
}

}  // namespace mezzo::detail
