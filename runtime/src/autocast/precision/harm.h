// Decides when a rounding error is harmful, by how an op uses the value. A large relative error
// need not be: a difference that should be zero is all error, and may vanish in the next sum.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>

#include "autocast/precision/blame.h"
#include "autocast/precision/exact_op.h"
#include "autocast/precision/samples.h"
#include "autocast/precision/shadows.h"

namespace mezzo::detail::autocast {

/// What an op does with the errors of its inputs.
enum class ErrorUse {
  bends,         ///< Its derivative depends on them, so they reach the gradients. The default.
  adds,          ///< It adds, picks or copies values.
  subtracts,     ///< The same, where a residual may be made.
  concatenates,  ///< The same, but each input fills a part.
  scales,        ///< It multiplies or divides.
  reduces,       ///< It sums them, as over the terms of a loss.
  multiplies,    ///< A product, whose weights' gradient is made of them.
  loss,
  log_loss,  ///< A loss in nats, which are small or large whatever the loss is.
  softmax,
  chooses,  ///< It returns the places of the largest or the smallest.
  compares,
  discretizes,  ///< It rounds, ranks or samples.
};

ErrorUse error_use_of(const c10::OperatorHandle& op);

/// One measure of what 16 bits have changed.
struct Harm {
  /// How much 16 bits have changed `what`, and the limit above which that is too much.
  double size = 0;
  double limit = 1;
  std::string what;
  /// Set if the reason is not a change of `what`.
  std::string other_reason{};  // NOLINT(readability-redundant-member-init): it may be left out.

  /// Whether some sites should move to fp32, given the error that led to the harm.
  bool is_serious(const TensorError& cause) const;
  std::string reason() const;
};

/// `what` names the values in the message, as in "the result of sin()".
Harm harm_to_values(const Deviation& deviation, std::string what);
/// Measures the error against the values' standard deviation, where only differences may matter.
Harm harm_to_spread(const Deviation& deviation, const std::string& what);

Harm harm_to_terms(ExactOp& loss, const std::string& op, bool is_in_nats);
/// `logits` are the result of a layer whose shadow is `exact`.
Harm harm_to_probabilities(const at::Tensor& logits, const UnstoredShadow& exact,
                           const std::string& op);
/// `actual` and `exact` are all of the op's results, and `arguments` gave the exact ones.
Harm harm_to_choices(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                     const std::vector<at::Tensor>& actual, const std::vector<at::Tensor>& exact);

}  // namespace mezzo::detail::autocast
