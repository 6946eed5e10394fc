#pragma once

#include <optional>
#include <unordered_map>
#include <utility>

#include "zero/sharded_gradient.h"

namespace mezzo::detail::zero {

/// In a program that clips, the backward pass ends by measuring its gradients, as part of its
/// script. The first clip then takes no round. Another rank may still be reading a gradient from
/// before its own clip, so the shards stay as they are until the next round, and a rank multiplies
/// what it reads by its own pending factor. All ranks make the same calls.
class EarlyClip {
 public:
  void ask() { is_wanted_ = true; }
  /// Whether the pass that begins should call measure(): only if a clip followed the last one.
  bool take_wish() { return std::exchange(is_wanted_, false); }
  void measure(Context& context, const ShardedGradients& gradients);
  /// Whether nothing has come between measure() and now.
  bool is_ready() const { return is_ready_; }
  /// Empty unless all of them are known.
  std::optional<Norms> find(const ShardedGradients& gradients, c10::Device device) const;

  /// Multiplies the gradients by a scalar tensor. Only their factors change.
  void multiply(const ShardedGradients& gradients, const at::Tensor& factor);
  /// Undefined if there is none.
  at::Tensor pending_factor(const ShardedGradient& gradient) const;
  /// Call it after a joint request, before a gradient is used or changed.
  void finish();

 private:
  bool is_wanted_ = false;
  bool is_ready_ = false;
  at::Tensor norms_;
  /// By the gradient's number.
  std::unordered_map<uint64_t, int64_t> positions_;
  ShardedGradients pending_;
  at::Tensor factor_;
};

}  // namespace mezzo::detail::zero
