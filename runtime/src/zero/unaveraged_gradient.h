#pragma once

#include "zero/gather.h"
#include "zero/sharded_tensor.h"

namespace mezzo::detail::zero {

class Context;

/// Backs a proxy for a replicated gradient that an engine has kept local, until the next state
/// sync. If the program reads the gradient before then, the ranks average it at that moment.
class UnaveragedGradient : public ShardedTensor {
 public:
  UnaveragedGradient(Context& context, const at::Tensor& parameter, at::Tensor gradient);

  /// Replaces the parameter's gradient with such a proxy, if it is flat fp32.
  static void cover(Context& context, const at::Tensor& parameter);
  /// Gives the parameter its ordinary gradient again, if it still has such a proxy.
  static void uncover(Context& context, const at::Tensor& parameter);

  /// Nothing to gather: every rank has a full tensor.
  std::vector<GatherItem> gather_items(const at::Tensor& /*full*/) const override { return {}; }

 private:
  void unshard(Use use) override;
  void done_with_op() override {}
  void keep_writes() override {}
  bool is_full_on_each_rank() const override { return true; }

  at::Tensor gradient_;
};

}  // namespace mezzo::detail::zero
