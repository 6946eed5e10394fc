#pragma once

#include "zero/gather.h"
#include "zero/sharded_tensor.h"

namespace mezzo::detail::zero {

class Context;

/// Stands in for a replicated gradient that an engine has kept local, until the next roll call. If
/// the program reads it after all, the ranks average it then.
class UnaveragedGradient : public ShardedTensor {
 public:
  UnaveragedGradient(Context& context, const at::Tensor& parameter, at::Tensor gradient);

  static void cover(Context& context, const at::Tensor& parameter);
  /// Gives the parameter its ordinary gradient again, if it still has such a stand-in.
  static void uncover(Context& context, const at::Tensor& parameter);

  /// Every rank has all of it.
  std::vector<GatherItem> pieces(const at::Tensor& /*whole*/) const override { return {}; }

 private:
  void unshard(bool builds_graph) override;
  void done_with_op() override {}
  void keep_writes() override {}
  bool is_full_on_each_rank() const override { return true; }

  at::Tensor gradient_;
};

}  // namespace mezzo::detail::zero
