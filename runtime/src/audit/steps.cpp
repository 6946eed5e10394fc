#include "audit/steps.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <limits>

#include "audit/context.h"
#include "optim/parameters.h"
#include "optim/step_outcome.h"
#include "torch_compat/graph_survey.h"
#include "torch_compat/plain_ops.h"
#include "zero/averaging.h"
#include "zero/backward_call.h"

namespace mezzo::detail::audit {
namespace {

using Tensors = std::vector<at::Tensor>;

/// A closure, or an optimizer that wraps another, makes steps inside a step. They do not count.
bool may_open_step(Context& context) {
  return context.channel.is_on() && !context.channel.request().infers &&
         context.steps.open_steps == 0 && torch::autograd::get_current_graph_task_id() == -1;
}

Tensors stepped_parameters_of(Context& context, const torch::optim::Optimizer& optimizer) {
  context.steps.has_optimizer = true;
  return optim::distinct_parameters_of(optimizer);
}

Tensors gradients_of(const Tensors& parameters) {
  Tensors gradients;
  for (const at::Tensor& parameter : parameters) gradients.push_back(parameter.grad());
  return gradients;
}

class OpenStep {
 public:
  explicit OpenStep(Context& context, amp::Trainer& trainer)
      : context_(context), trainer_(trainer), skips_before_(trainer.skipped_steps()) {
    ++context.steps.open_steps;
  }
  OpenStep(const OpenStep&) = delete;
  OpenStep& operator=(const OpenStep&) = delete;
  ~OpenStep() {
    context_.steps.has_gradients = false;
    --context_.steps.open_steps;
  }

  void add_gradients(const Tensors& parameters, const Tensors& gradients) {
    context_.steps.has_gradients = true;
    scale_ = trainer_.loss_scale();
    context_.recorder.add_gradients(context_, parameters, gradients);
  }

  void add_gradients(const Tensors& parameters) {
    zero::reduce_gradients(context_, parameters);
    add_gradients(parameters, gradients_of(parameters));
  }

  void finish(const Tensors& parameters, bool was_withheld = false) {
    const bool skipped = was_withheld || trainer_.skipped_steps() > skips_before_;
    context_.recorder.finish_step(context_, parameters, skipped, scale_);
  }

 private:
  Context& context_;
  amp::Trainer& trainer_;
  int64_t skips_before_;
  double scale_ = 1;
};

/// The trainer then skips the step in full, with its schedule and buffers, as for an overflow.
void spoil_a_gradient(const Tensors& parameters) {
  const compat::PlainOps plain;
  const auto found = std::find_if(parameters.begin(), parameters.end(),
                                  [](const at::Tensor& each) { return each.grad().defined(); });
  if (found != parameters.end()) found->grad().mul_(std::numeric_limits<double>::quiet_NaN());
}

/// An input has a gradient too, as in an adversarial search. Only names tell the two apart.
bool is_parameter(Context& context, const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_leaf() &&
         (!context.models.has_parameters() || !context.models.name_of(tensor).empty());
}

/// In an order that casts and fusions do not change.
Tensors parameters_behind(Context& context, const Tensors& roots) {
  Tensors leaves = compat::leaves_by_arrival(roots);
  leaves.erase(std::remove_if(leaves.begin(), leaves.end(),
                              [&](const at::Tensor& leaf) { return !is_parameter(context, leaf); }),
               leaves.end());
  const auto key = [&](const at::Tensor& leaf) {
    return std::pair(context.models.name_of(leaf), leaf.sizes().vec());
  };
  std::stable_sort(leaves.begin(), leaves.end(),
                   [&](const at::Tensor& a, const at::Tensor& b) { return key(a) < key(b); });
  return leaves;
}

}  // namespace

void note_losses(Context& context, const Tensors& roots) {
  if (context.channel.is_on() && !context.steps.has_gradients) context.recorder.add_losses(roots);
}

std::shared_ptr<optim::StepOutcome> watched_step(Context& context, amp::Trainer& trainer,
                                                 torch::optim::Optimizer& optimizer,
                                                 std::optional<double> max_norm,
                                                 at::Tensor* returned) {
  if (!may_open_step(context)) return trainer.step(optimizer, max_norm, returned);
  const Tensors parameters = stepped_parameters_of(context, optimizer);
  OpenStep open(context, trainer);
  open.add_gradients(parameters);
  if (context.recorder.withholds_step(context)) spoil_a_gradient(parameters);
  std::shared_ptr<optim::StepOutcome> outcome = trainer.step(optimizer, max_norm, returned);
  open.finish(parameters);
  return outcome;
}

bool watch_plain_step(Context& context, const torch::optim::Optimizer& optimizer,
                      c10::function_ref<void()> step) {
  if (!may_open_step(context)) {
    step();
    return true;
  }
  const Tensors parameters = stepped_parameters_of(context, optimizer);
  OpenStep open(context, context.trainer());
  open.add_gradients(parameters);
  const bool is_withheld = context.recorder.withholds_step(context);
  if (!is_withheld) step();
  open.finish(parameters, is_withheld);
  return !is_withheld;
}

at::Tensor watch_closure_step(Context& context, const torch::optim::Optimizer& optimizer,
                              const Closure& closure,
                              c10::function_ref<at::Tensor(const Closure&)> step) {
  if (!may_open_step(context)) return step(closure);
  const Tensors parameters = stepped_parameters_of(context, optimizer);
  OpenStep open(context, context.trainer());
  bool is_first = true;
  if (!closure) open.add_gradients(parameters);
  const Closure watched = [&] {
    at::Tensor loss = closure();
    if (std::exchange(is_first, false)) open.add_gradients(parameters);
    return loss;
  };
  at::Tensor loss = step(closure ? watched : closure);
  open.finish(parameters);
  return loss;
}

void watch_checked_backward(Context& context, const zero::BackwardCall& call,
                            c10::function_ref<void()> backward) {
  if (!may_open_step(context) || context.steps.has_optimizer) return backward();
  OpenStep step(context, context.trainer());
  backward();
  const Tensors parameters = parameters_behind(context, call.roots);
  if (parameters.empty()) return;
  step.add_gradients(parameters);
  step.finish(parameters);
}

Tensors watch_grad(Context& context, const zero::BackwardCall& call,
                   c10::function_ref<Tensors()> grad) {
  if (!may_open_step(context) || context.steps.has_optimizer || call.creates_graph ||
      !std::all_of(call.inputs.begin(), call.inputs.end(),
                   [&](const at::Tensor& input) { return is_parameter(context, input); })) {
    return grad();
  }
  note_losses(context, call.roots);
  OpenStep step(context, context.trainer());
  Tensors gradients = grad();
  step.add_gradients(call.inputs, gradients);
  step.finish(call.inputs);
  return gradients;
}

}  // namespace mezzo::detail::audit
