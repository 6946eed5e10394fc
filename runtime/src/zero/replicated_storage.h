#pragma once

#include "zero/backward_call.h"
#include "zero/distributed_storage.h"

namespace mezzo::detail::zero {

class Context;

/// The parameter is an ordinary tensor on every rank, and mezzo averages its gradient, as DDP does.
class ReplicatedStorage final : public DistributedStorage {
 public:
  explicit ReplicatedStorage(Context& context) : DistributedStorage(context) {}

  int64_t status(const at::Tensor& parameter) override;
  int64_t statuses_that_count_as_zeros() const override { return kNoGradient | kSharedGradient; }
  void merge_gradient(const at::Tensor& parameter, bool any_rank_has_own) override;

  bool needs_unscaling() const override { return true; }
  /// The gradient holds earlier passes too, which 16 bits would round again and again.
  c10::ScalarType reduction_type(const at::Tensor& /*parameter*/) const override {
    return c10::kFloat;
  }
  bool keeps_gradient_local(const PassEntry& entry, const BackwardCall& call) const override;
  void begin_pass(PassEntry& entry) override;
  at::Tensor take_gradient(const at::Tensor& parameter) override;
  void end_pass(PassEntry& entry) override;
  void on_foreign_gradient(const at::Tensor& /*parameter*/) override { owes_average_ = true; }
  void hand_over_owed(const at::Tensor& parameter, OwedGradients& owed) override;
  void note_reduced(const at::Tensor& parameter) override;

 private:
  /// Whether the gradient still differs between the ranks.
  bool owes_average_ = false;
  /// The storage of the last averaged gradient, to notice when the program replaces it.
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> averaged_;
};

}  // namespace mezzo::detail::zero
