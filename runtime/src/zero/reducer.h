#pragma once

#include <memory>
#include <vector>

#include "distributed/communication_thread.h"
#include "params/gradient_parts.h"
#include "zero/offload.h"
#include "zero/sharded_gradient.h"

namespace mezzo::detail::zero {

class Context;

/// One gradient to average over the ranks.
struct ReducedGradient {
  /// The same on all ranks.
  uint64_t number = 0;
  int64_t size = 0;
  /// That in which it travels.
  c10::ScalarType type = c10::kFloat;
  int64_t bucket_size = 0;
  /// Gets this rank's slice added to its own. If it is null, what was offered becomes the mean.
  std::shared_ptr<ShardedGradient> gradient = nullptr;
  /// Whether the slice may stay in `type`, if it is the first.
  bool may_stay_narrow = false;
  /// Whether the caller may go on while its bucket travels.
  bool overlaps = true;
  /// Whether a new slice comes from spare_buffer(), which keeps its memory after it is dropped.
  bool recycles_shard = true;
};

/// Averages gradients in buckets. Each leaves as soon as it and those before it are full, so that
/// it travels while backward goes on. All ranks must list the same shares.
class Reducer {
 public:
  /// What is offered must be multiplied by `factor` to be true, if that is defined.
  Reducer(Context& context, std::vector<ReducedGradient> shares, at::Tensor factor);

  /// Once for each share, in any order. For a sharded one, `flat` is undefined for zeros, and is
  /// not kept.
  void offer(size_t share, const at::Tensor& flat);
  /// Once all have been offered.
  void finish();

 private:
  struct Place {
    size_t bucket = 0;
    int64_t column = 0;
    /// For a share that is not sharded.
    at::Tensor full;
  };

  struct Bucket {
    std::vector<size_t> shares;
    int64_t row = 0;
    size_t missing = 0;
    /// A row for each rank, and what comes back of them.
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
  std::vector<ReducedGradient> shares_;
  std::vector<Place> places_;
  std::vector<Bucket> buckets_;
  size_t sent_ = 0;
  size_t received_ = 0;
  at::Tensor factor_;
  at::Tensor factor_elsewhere_;
  /// What a sum is multiplied by, without `factor_` and with it. Undefined for 1.
  at::Tensor to_mean_;
  at::Tensor to_true_mean_;
  /// Slices on their way to the host, and the gradients that they are then added to.
  Transfer offloading_;
  std::vector<std::pair<ShardedGradient*, params::ScaledValues>> offloaded_;
};

/// Moves the mean of the local parts into the slices. All ranks call it.
void reduce_local_parts(Context& context, const ShardedGradients& gradients);

}  // namespace mezzo::detail::zero
