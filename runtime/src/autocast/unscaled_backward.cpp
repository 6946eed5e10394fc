#include "autocast/unscaled_backward.h"

#include "autocast/context.h"
#include "env/entry.h"

namespace mezzo::detail::autocast {
namespace {

thread_local const compat::Node* true_scale_node = nullptr;

}  // namespace

ScaledBackwardScope::ScaledBackwardScope(Context& context, bool has_scale)
    : context_(context), has_scale_(has_scale) {
  ++context.backward_passes.running;
  if (has_scale_) ++context.backward_passes.scaled;
}

ScaledBackwardScope::~ScaledBackwardScope() {
  --context_.backward_passes.running;
  if (has_scale_) --context_.backward_passes.scaled;
}

void set_true_scale_node(const compat::Node* node) { true_scale_node = node; }

bool in_true_scale_node() {
  return true_scale_node != nullptr && true_scale_node == compat::current_node();
}

void warn_if_backward_is_unscaled(c10::ScalarType type) {
  Context& context = env::entry_context<Context>();

  if (type != c10::kHalf || context.backward_passes.scaled > 0) return;
  context.backward_passes.unscaled_warning.print(
      "a backward pass ran through an fp16 region with no loss scale, so small gradients become "
      "zero. Call mezzo::backward or that of the engine which ran it, or set "
      "MEZZO_PRECISION=bf16.");
}

}  // namespace mezzo::detail::autocast
