#pragma once

#include <torch/optim/optimizer.h>

#include <memory>
#include <vector>

#include "zero/backward_call.h"

namespace mezzo::detail::amp {

class Context;

/// Follows one step, from its start to its end or its exception.
class StepWatch {
 public:
  virtual ~StepWatch() = default;

  /// The gradients are ready. Returns false to have the step skipped.
  virtual bool on_gradients() = 0;
  /// `returned` are the gradients of a call of mezzo::grad, and otherwise empty.
  virtual void on_end(const std::vector<at::Tensor>& returned) = 0;
};

/// Is told of backward passes and steps. Each call returns a watch, or null to ignore that event.
class Observer {
 public:
  virtual ~Observer() = default;

  /// Before each backward pass. `is_checked` says that no step of an optimizer need follow.
  virtual std::unique_ptr<StepWatch> on_backward(Context& context, const zero::BackwardCall& call,
                                                 bool is_checked) = 0;
  virtual std::unique_ptr<StepWatch> on_grad(Context& context, const zero::BackwardCall& call) = 0;
  /// With a closure, the gradients are ready after each evaluation.
  virtual std::unique_ptr<StepWatch> on_step(Context& context,
                                             const torch::optim::Optimizer& optimizer,
                                             bool may_skip) = 0;
};

}  // namespace mezzo::detail::amp
