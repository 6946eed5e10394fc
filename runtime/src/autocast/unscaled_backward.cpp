#include "autocast/unscaled_backward.h"

#include <torch/csrc/autograd/function.h>

#include <atomic>

#include "env/warnings.h"

namespace mezzo::detail::autocast {
namespace {

std::atomic<int> active_scopes{0};
std::atomic<int> scopes_with_scale{0};
thread_local const torch::autograd::Node* true_scale_node = nullptr;

}  // namespace

ScaledBackwardScope::ScaledBackwardScope(bool has_scale) : has_scale_(has_scale) {
  ++active_scopes;
  if (has_scale_) ++scopes_with_scale;
}

ScaledBackwardScope::~ScaledBackwardScope() {
  --active_scopes;
  if (has_scale_) --scopes_with_scale;
}

bool ScaledBackwardScope::is_active() { return active_scopes > 0; }

void set_true_scale_node(const torch::autograd::Node* node) { true_scale_node = node; }

bool in_true_scale_node() {
  return true_scale_node != nullptr && true_scale_node == torch::autograd::get_current_node().get();
}

void warn_if_backward_is_unscaled(c10::ScalarType type) {
  static env::WarningOnce warning;
  if (type != c10::kHalf || scopes_with_scale > 0) return;
  warning.print(
      "a backward pass ran through an fp16 region with no loss scale, so small gradients become "
      "zero. Call mezzo::backward or that of the engine which ran it, or set "
      "MEZZO_PRECISION=bf16.");
}

}  // namespace mezzo::detail::autocast
