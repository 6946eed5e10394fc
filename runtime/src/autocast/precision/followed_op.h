#pragma once

#include <optional>

#include "autocast/op_traits.h"
#include "autocast/precision/blame.h"
#include "autocast/precision/exact_op.h"
#include "autocast/precision/harm.h"
#include "autocast/precision/product_shape.h"
#include "autocast/precision/shadows.h"
#include "autocast/precision/sites.h"

namespace mezzo::detail::autocast {

class Context;

/// A matrix product that has run in 16 bits.
struct LoweredCall {
  Site* site = nullptr;
  ProductShape shape;
};

/// One call of an op during a check, from before the program's own call to after it. Use it under
/// PlainOps.
class FollowedOp {
 public:
  FollowedOp(Context& context, const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
             Shadows& shadows);

  const std::vector<at::Tensor>& inputs() const { return inputs_; }
  const std::vector<c10::IValue>& arguments() const { return arguments_; }
  bool has_shadowed_input() const { return has_shadowed_input_; }

  struct Outcome {
    Harm harm;
    TensorError cause;
    /// False if the harm counts only when the program reads the result, rather than training on it.
    bool is_certain = true;
    /// The relative error of a residual, which grows as the loss falls.
    double residual_error = 0;
    /// For a lowered product: the mean square of the factor that is not a weight.
    double input_square = 0;
  };

  /// Gives the results their shadows. `lowered.site` is null unless the op is a lowered product.
  Outcome finish(c10::ArrayRef<c10::IValue> returned, const LoweredCall& lowered);

  /// Call it if the op threw. That counts as harm if the op would have succeeded in fp32.
  Outcome fail();

  /// Releases this object's tensors, so that Shadows counts only the references that the op took.
  void drop_own_references();

  /// Gives a discrete result the values that fp32 would have.
  void correct_choices();
  /// Gives exact values to a product that has run again in fp32, since its inputs may be rounded.
  void correct_product(const at::Tensor& result);

 private:
  bool follows_unstored(const LoweredCall& lowered, Outcome& outcome);
  std::optional<UnstoredShadow> unstored_shadow(const LoweredCall& lowered);
  std::vector<Operand> operands();
  TensorError error_of(const at::Tensor& actual, const at::Tensor& exact,
                       const LoweredCall& lowered, Outcome& outcome);
  const TensorError& worst_input() const;
  bool ends_in_choice() const;
  void judge(const TensorError& of_result, Outcome& outcome);

  Context& context_;
  const c10::OperatorHandle& op_;
  const OpTraits& traits_;
  ErrorUse use_;
  Shadows& shadows_;
  std::vector<c10::IValue> arguments_;
  std::vector<at::Tensor> inputs_;
  /// Copies, since the op may write to an input.
  std::vector<std::optional<TensorError>> input_errors_;
  bool has_shadowed_input_ = false;
  bool adds_bias_to_unstored_ = false;
  std::optional<ExactOp> exact_op_;
  std::vector<at::Tensor> results_;
  std::vector<at::Tensor> exact_results_;
};

}  // namespace mezzo::detail::autocast
