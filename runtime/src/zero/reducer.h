#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "distributed/communication_thread.h"
#include "params/gradient_parts.h"
#include "zero/offload.h"
#include "zero/sharded_gradient.h"

namespace mezzo::detail::zero {

class Context;

/// One gradient to average over the ranks.
struct ReducedGradient {
  /// Identifies the gradient across ranks.
  uint64_t number = 0;
  int64_t size = 0;
  /// The type in which it is sent.
  c10::ScalarType type = c10::kFloat;
  int64_t bucket_size = 0;
  /// This rank's shard of the mean is added to this. If it is null, the gradient is replicated, and
  /// the mean overwrites the tensor given to offer().
  std::shared_ptr<ShardedGradient> gradient = nullptr;
  /// Whether the shard may stay in `type`, when there is no earlier shard to add it to.
  bool may_stay_narrow = false;
  /// Whether the caller may go on while its bucket travels.
  bool overlaps = true;
  /// Whether a new shard comes from spare_buffer(), which keeps its memory after it is dropped.
  bool recycles_shard = true;
  /// If set, no bucket ends between gradients that have the same.
  std::optional<uint64_t> layer = std::nullopt;
};

/// Averages gradients in buckets, like DDP's reducer. A bucket is sent once it and all earlier ones
/// are full, so communication overlaps backward. All ranks must list the same gradients.
class Reducer {
 public:
  /// The true gradient is the offered one times `factor`, if that is defined.
  Reducer(Context& context, std::vector<ReducedGradient> reductions, at::Tensor factor);

  /// Call it once for each gradient, in any order. For a sharded one, `flat` is not kept, and may
  /// be undefined for zeros.
  void offer(size_t index, const at::Tensor& flat);
  /// Call it once every gradient has been offered.
  void finish();

 private:
  struct Place {
    size_t bucket = 0;
    int64_t column = 0;
    /// For a replicated gradient: the tensor that receives the mean.
    at::Tensor full;
  };

  struct Bucket {
    std::vector<size_t> indices;
    int64_t row = 0;
    int64_t elements = 0;
    size_t missing = 0;
    /// The input, with a row for each rank, and the output of the reduce-scatter.
    at::Tensor rows;
    at::Tensor terms;
    distributed::Work work;
  };

  void plan_buckets();
  void send(Bucket& bucket);
  void receive_until(size_t end);
  void unpack_replicated(const Bucket& bucket) const;
  void accumulate_shards(const Bucket& bucket);
  void finish_offloading();
  const at::Tensor& factor_on(c10::Device device);

  Context& context_;
  std::vector<ReducedGradient> reductions_;
  std::vector<Place> places_;
  std::vector<Bucket> buckets_;
  size_t sent_ = 0;
  size_t received_ = 0;
  at::Tensor factor_;
  at::Tensor factor_elsewhere_;
  /// The multipliers that turn a sum into the mean, without and with `factor_`. Undefined for 1.
  at::Tensor to_mean_;
  at::Tensor to_true_mean_;
  /// Shards on their way to the host, and the gradients that they are then added to.
  Transfer offloading_;
  std::vector<std::pair<ShardedGradient*, params::ScaledValues>> offloaded_;
};

/// Reduce-scatters the gradients' local parts and adds them to the shards. All ranks call it.
void reduce_local_parts(Context& context, const ShardedGradients& gradients);

}  // namespace mezzo::detail::zero
