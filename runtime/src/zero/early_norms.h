#pragma once

#include <optional>
#include <unordered_map>
#include <utility>

#include "zero/sharded_gradient.h"

namespace mezzo::detail::zero {

/// In a program that clips, the backward pass ends by measuring its gradients, as part of its
/// script. The clip then takes no round. All ranks make the same calls.
class EarlyNorms {
 public:
  void ask() { is_wanted_ = true; }
  /// Whether the pass that begins should call measure(): only if the last one's norms were used.
  bool take_wish() { return std::exchange(is_wanted_, false); }
  void measure(Context& context, const ShardedGradients& gradients);
  /// Call it when a gradient may have changed.
  void forget() { positions_.clear(); }
  /// Empty unless all of them are known.
  std::optional<Norms> find(const ShardedGradients& gradients, c10::Device device) const;

 private:
  bool is_wanted_ = false;
  at::Tensor values_;
  /// By the gradient's number.
  std::unordered_map<uint64_t, int64_t> positions_;
};

}  // namespace mezzo::detail::zero
