// Note [Sharded gradients]
// `.grad()` of a sharded parameter is a proxy for a ShardedGradient, and mezzo finds the gradient
// only through it. So `zero_grad()`, which mezzo does not see, clears it like any other gradient.
// It has no found_inf flag. Instead, a non-finite value survives every write except `zero_`.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "config/config.h"
#include "params/gradient_parts.h"
#include "zero/gather.h"
#include "zero/offload.h"
#include "zero/partition.h"
#include "zero/sharded_tensor.h"

namespace mezzo::detail::zero {

class Context;

class ShardedGradient : public ShardedTensor {
 public:
  ShardedGradient(Context& context, const at::Tensor& parameter, const config::Zero& zero,
                  Home own_home);

  /// Makes one, and sets the parameter's `.grad()` to its proxy.
  static std::shared_ptr<ShardedGradient> give(Context& context, const at::Tensor& parameter,
                                               const config::Zero& zero, Home own_home,
                                               params::GradientParts parts = {});

  /// `zero_` only sets this flag, since another rank may still be reading the old values. A state
  /// sync or the next write applies it.
  bool was_zeroed() const { return was_zeroed_; }
  void apply_zeroing();
  /// This rank's shard, allocated as zeros if it had no memory.
  params::ScaledValues& filled_shard();
  void clamp(double limit);

  params::GradientParts give_away() {
    was_given_away_ = true;
    return std::exchange(parts, {});
  }

  bool was_given_away() const override { return was_given_away_; }
  bool clear(int64_t elements) override {
    was_zeroed_ |= elements == unsharded_.size();
    return elements == unsharded_.size();
  }
  std::vector<GatherItem> gather_items(const at::Tensor& full) const override;

  const Partition partition;
  const Home home;
  const int64_t bucket_size;
  const std::optional<kernels::Dtype> communication_type;
  params::GradientParts parts;

 private:
  void unshard(Use use) override;
  void keep_writes() override;
  void replace_shard(const at::Tensor& values);

  bool was_zeroed_ = false;
  bool was_given_away_ = false;
};

using ShardedGradients = std::vector<std::shared_ptr<ShardedGradient>>;

/// Null if the parameter has no gradient, or an ordinary one.
std::shared_ptr<ShardedGradient> sharded_gradient_of(Context& context, const at::Tensor& parameter);

struct Norms {
  /// The fp32 norms. That of gradient `i` is at `positions[i]`.
  at::Tensor values;
  std::vector<int64_t> positions;
};

/// The L2 norm of each full gradient, on `device`. No gradient may have a local part.
Norms norms_of(Context& context, const ShardedGradients& gradients, c10::Device device);

/// Sharded gradients that are checked and clipped together. Each has a *stand-in*, one fp32 value
/// with the same norm, which can be treated as an ordinary gradient.
class ShardedBatch {
 public:
  ShardedBatch(Context& context, c10::Device device) : context_(context), device_(device) {}

  /// Returns the stand-in of the leaf's `gradient`, or that itself if it is not sharded.
  at::Tensor& add(const at::Tensor& leaf, at::Tensor& gradient);
  size_t size() const { return gradients_.size(); }

  /// Gives the stand-ins their values. All ranks call it.
  void measure();
  void multiply(const at::Tensor& factor) const;

 private:
  Context& context_;
  c10::Device device_;
  ShardedGradients gradients_;
  std::list<at::Tensor> stand_ins_;
};

}  // namespace mezzo::detail::zero
