#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include <vector>

#include "audit/shadows.h"
#include "region/op_traits.h"

namespace mezzo::detail::audit {

/// The tensors in `values`, and in the lists among them.
std::vector<at::Tensor> tensors_among(c10::ArrayRef<c10::IValue> values);

/// What an op wrote to, if anything, and else what it returned.
std::vector<at::Tensor> results_of(const OpTraits& traits, c10::ArrayRef<c10::IValue> arguments,
                                   c10::ArrayRef<c10::IValue> returned);

/// A second call of an op, in fp32 on the shadows of its arguments, that changes nothing.
class ExactOp {
 public:
  /// It comes before the program's own call, and keeps what that will overwrite.
  ExactOp(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments, Shadows& shadows);

  /// It comes after that call. The results are as in results_of, or none if the op cannot be
  /// repeated.
  std::vector<at::Tensor> run();

 private:
  void widen(size_t index, bool copies);
  std::vector<at::Tensor> call();
  std::vector<at::Tensor> call_with_same_draws();

  const c10::OperatorHandle& op_;
  const OpTraits& traits_;
  Shadows& shadows_;
  std::vector<c10::IValue> arguments_;
  bool can_repeat_;
  /// For an op that may draw random numbers.
  at::Generator generator_;
  at::Tensor state_before_;
};

}  // namespace mezzo::detail::audit
