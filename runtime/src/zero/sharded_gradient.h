// Note [Sharded gradients]
// `.grad()` of a sharded parameter is a stand-in for a ShardedGradient, and that is the only record
// of it. So `zero_grad()`, which mezzo does not see, clears it as it would any gradient. There are
// no overflow marks. Instead, a value that is not finite stays so through every write but `zero_`.
#pragma once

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

  /// Makes a new one the parameter's `.grad()`.
  static std::shared_ptr<ShardedGradient> give(Context& context, const at::Tensor& parameter,
                                               const config::Zero& zero, Home own_home,
                                               params::GradientParts parts = {});

  /// Noted, but not acted on until all ranks agree: another may be reading the old values.
  bool was_zeroed() const { return was_zeroed_; }
  void apply_zeroing();
  /// The slice, with memory even if it is all zeros.
  params::ScaledValues& filled_shard();
  void clamp(double limit);

  params::GradientParts give_away() {
    was_given_away_ = true;
    return std::exchange(parts, {});
  }

  bool was_given_away() const override { return was_given_away_; }
  bool clear() override { return was_zeroed_ = true; }
  std::vector<GatherItem> pieces(const at::Tensor& full) const override;

  const Partition partition;
  const Home home;
  const int64_t bucket_size;
  const std::optional<kernels::Dtype> communication_type;
  params::GradientParts parts;

 private:
  void unshard(bool builds_graph) override;
  void keep_writes() override;
  void replace_shard(const at::Tensor& values);

  bool was_zeroed_ = false;
  bool was_given_away_ = false;
};

using ShardedGradients = std::vector<std::shared_ptr<ShardedGradient>>;

/// Null if the parameter has no gradient, or an ordinary one.
std::shared_ptr<ShardedGradient> sharded_gradient_of(Context& context, const at::Tensor& parameter);

struct Norms {
  /// fp32, in an order of their own.
  at::Tensor values;
  std::vector<int64_t> positions;
};

/// The L2 norm of each over all ranks, on `device`. None may have a local part.
Norms norms_of(Context& context, const ShardedGradients& gradients, c10::Device device);

/// Multiplies slices and local parts by a scalar tensor, with no pass over their memory.
void multiply_sharded(const ShardedGradients& gradients, const at::Tensor& factor);

}  // namespace mezzo::detail::zero
