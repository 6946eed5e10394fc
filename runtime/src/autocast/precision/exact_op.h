#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

#include "autocast/op_traits.h"
#include "autocast/precision/shadows.h"

namespace mezzo::detail::autocast {

class Context;

/// The tensors in `values`, and in the lists among them.
std::vector<at::Tensor> tensors_among(c10::ArrayRef<c10::IValue> values);

/// The tensors that an op wrote to, or if there are none, those that it returned.
std::vector<at::Tensor> results_of(const OpTraits& traits, c10::ArrayRef<c10::IValue> arguments,
                                   c10::ArrayRef<c10::IValue> returned);

/// False for a query such as `size`, and for an op that only reads or changes a shape.
bool reads_values(const c10::OperatorHandle& op);

/// Whether `result` has values of its own. A view shares its input's, and their shadow.
bool is_new_result(const OpTraits& traits, const at::Tensor& result,
                   const std::vector<at::Tensor>& inputs);

/// A second call of an op, in fp32 on the shadows of its arguments. It draws no random number, and
/// writes only to copies. Use it under PlainOps.
class ExactOp {
 public:
  /// Construct it before the program's own call: it copies what that call will overwrite.
  ExactOp(Context& context, const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
          Shadows& shadows);

  /// Call it after the program's own call, with what results_of() gave. Returns the shadows of
  /// `results`, or nothing if the op cannot be repeated.
  std::vector<at::Tensor> run(const std::vector<at::Tensor>& results);

  /// Whether the op runs on the shadows. Use it in place of run() if the program's call threw.
  bool succeeds();

  /// The arguments that run() uses.
  const std::vector<c10::IValue>& exact_arguments();
  /// A loss's unreduced terms, from its actual arguments and from their shadows. May be undefined.
  std::pair<at::Tensor, at::Tensor> terms_of_loss();

 private:
  std::vector<c10::IValue> widened(bool takes_shadows, bool copies) const;
  std::vector<at::Tensor> call(const std::vector<c10::IValue>& arguments) const;
  std::vector<at::Tensor> run_dropout(const at::Tensor& result);
  std::vector<at::Tensor> run_without_dropout(const std::vector<at::Tensor>& results);

  Context& context_;
  const c10::OperatorHandle& op_;
  const OpTraits& traits_;
  Shadows& shadows_;
  std::vector<c10::IValue> given_;
  std::vector<c10::IValue> exact_;
  bool can_repeat_;
};

}  // namespace mezzo::detail::autocast
