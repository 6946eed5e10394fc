#include "zero/early_clip.h"

#include <algorithm>
#include "zero/context.h"

namespace mezzo::detail::zero {

void EarlyClip::measure(Context& context, const ShardedGradients& gradients) {
  if (!gradients.empty()) {
    const Norms norms = norms_of(context, gradients, context.communication.device());
    norms_ = norms.values;
    for (size_t i = 0; i < gradients.size(); ++i)
      positions_[gradients[i]->number()] = norms.positions[i];
  }
  is_ready_ = true;
}

void EarlyClip::multiply(const ShardedGradients& gradients, const at::Tensor& factor) {
  const bool waits = is_ready_;
  finish();
  pending_ = gradients;
  factor_ = factor;
  if (!waits) finish();
}

at::Tensor EarlyClip::pending_factor(const ShardedGradient& gradient) const {
  const auto is_it = [&](const auto& each) { return each.get() == &gradient; };
  // LibTorch clips a tied parameter once for each time that it is listed.
  const auto times = std::count_if(pending_.begin(), pending_.end(), is_it);
  return times > 0 ? factor_.pow(times) : at::Tensor();
}

void EarlyClip::finish() {
  is_ready_ = false;
  positions_.clear();
  std::vector<params::GradientParts*> parts;
  parts.reserve(pending_.size());
  for (const std::shared_ptr<ShardedGradient>& gradient : pending_)
    parts.push_back(&gradient->parts);
  if (!parts.empty()) params::multiply_shards(parts, factor_);
  pending_.clear();
}

std::optional<Norms> EarlyClip::find(const ShardedGradients& gradients, c10::Device device) const {
  Norms norms;
  for (const std::shared_ptr<ShardedGradient>& gradient : gradients) {
    const auto found = positions_.find(gradient->number());
    if (found == positions_.end()) return std::nullopt;
    norms.positions.push_back(found->second);
  }
  norms.values = norms_.to(device);
  return norms;
}

}  // namespace mezzo::detail::zero
