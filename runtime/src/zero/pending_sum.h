#pragma once

#include <memory>

#include "params/gradient_parts.h"
#include "zero/partition.h"
#include "zero/sharded_tensor.h"

namespace mezzo::detail::zero {

/// Lets any one rank read the sum of a sharded parameter's micro-batches, in order to save it.
/// The read changes no rank's sum.
class PendingSum : public ShardedTensor {
 public:
  /// The reference is weak, so that the update frees the sum's memory.
  PendingSum(Context& context, const at::Tensor& parameter,
             std::weak_ptr<const params::GradientParts> parts);

  bool was_given_away() const override { return parts_.expired(); }
  std::vector<GatherItem> gather_items(const at::Tensor& full) const override;
  std::vector<GatherItem> items_to_serve(distributed::Backend& backend,
                                         const at::Tensor& full) const override;

 private:
  void keep_writes() override {}

  Partition partition_;
  std::weak_ptr<const params::GradientParts> parts_;
};

}  // namespace mezzo::detail::zero
