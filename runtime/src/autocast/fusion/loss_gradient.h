#pragma once

#include "autocast/fusion/expression.h"
#include "mezzo/kernels/rows.h"

namespace mezzo::detail::autocast {

/// What a cross-entropy compares its logits with. The tensors are contiguous copies.
struct Targets {
  at::Tensor classes;
  at::Tensor class_weights;  ///< Optional.
  at::Tensor weight_sum;     ///< The sum of `class_weights`.
  int64_t ignore_index = -100;
  double smoothing = 0;

  /// The targets in the kernels' format, from row `first` on.
  kernels::Labels labels(int64_t class_count, int64_t first = 0) const;
};

/// The expression for a cross-entropy's gradient with respect to its logits.
class LossGradient final : public Expression {
 public:
  /// `scales` and `factors` are those of kernels::LossSeeds.
  LossGradient(const at::Tensor& logits, Targets targets, at::Tensor scales, at::Tensor factors);

  int64_t rows() const { return logits_.size(0); }
  int64_t columns() const { return logits_.size(1); }
  c10::ScalarType logits_type() const { return logits_.scalar_type(); }
  bool has_unstored_logits() const;

  at::Tensor part(int64_t first, int64_t count, c10::ScalarType type) const;
  at::Tensor compute(c10::ScalarType type) const override { return part(0, columns(), type); }

  /// The gradient with respect to the logits' log_softmax, if there is no smoothing.
  at::Tensor of_log_probabilities() const;

 private:
  at::Tensor logits_;
  Targets targets_;
  at::Tensor scales_;
  at::Tensor factors_;
};

}  // namespace mezzo::detail::autocast
