#include "zero/early_norms.h"

#include "zero/context.h"

namespace mezzo::detail::zero {

void EarlyNorms::measure(Context& context, const ShardedGradients& gradients) {
  forget();
  if (gradients.empty()) return;
  const Norms norms = norms_of(context, gradients, context.communication.device());
  values_ = norms.values;
  for (size_t i = 0; i < gradients.size(); ++i) positions_[gradients[i]->number()] = norms.positions[i];
}

std::optional<Norms> EarlyNorms::find(const ShardedGradients& gradients, c10::Device device) const {
  Norms norms;
  for (const std::shared_ptr<ShardedGradient>& gradient : gradients) {
    const auto found = positions_.find(gradient->number());
    if (found == positions_.end()) return std::nullopt;
    norms.positions.push_back(found->second);
  }
  norms.values = values_.to(device);
  return norms;
}

}  // namespace mezzo::detail::zero
