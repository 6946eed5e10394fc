// A cross-entropy that the program writes in two steps: log_softmax, and then nll_loss.
#pragma once

#include "autocast/fusion/expression.h"
#include "autocast/fusion/loss_gradient.h"
#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

class Context;

/// The expression for log-probabilities.
class LogSoftmax final : public Expression {
 public:
  /// `logits` is the snapshot of a matrix.
  explicit LogSoftmax(at::Tensor logits) : logits_(std::move(logits)) {}

  const at::Tensor& logits() const { return logits_; }
  int64_t rows() const { return logits_.size(0); }
  int64_t columns() const { return logits_.size(1); }
  at::Tensor compute(c10::ScalarType type) const override;
  bool may_outlive_region() const override { return true; }

 private:
  at::Tensor logits_;
};

/// A lazy `aten::log_softmax` of 16-bit or widened logits. Undefined if the call cannot be fused.
at::Tensor fused_log_softmax(Context& context, const OpArguments& arguments);

/// The gradient of nll_loss as a lazy tensor, from which log_softmax's node recovers `of_logits`.
at::Tensor picked(const std::shared_ptr<LossGradient>& of_logits, const at::TensorOptions& options);

}  // namespace mezzo::detail::autocast
