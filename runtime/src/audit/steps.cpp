#include "audit/steps.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <limits>

#include "audit/channel.h"
#include "audit/recorder.h"
#include "optim/parameters.h"
#include "optim/step_outcome.h"
#include "params/model_registry.h"
#include "torch_compat/graph_survey.h"
#include "torch_compat/plain_ops.h"
#include "zero/averaging.h"
#include "zero/backward_call.h"

namespace mezzo::detail::audit {
namespace {

using Tensors = std::vector<at::Tensor>;

/// Not per thread, since a closure may share out its work.
std::atomic<int> open_steps{0};
std::atomic<bool> has_optimizer{false};
/// Later evaluations of a closure are of other points, and their number varies.
std::atomic<bool> has_gradients{false};

/// A closure, or an optimizer that wraps another, makes steps inside a step. They do not count.
bool may_open_step() {
  return is_on() && !request().infers && open_steps == 0 &&
         torch::autograd::get_current_graph_task_id() == -1;
}

Tensors stepped_parameters_of(const torch::optim::Optimizer& optimizer) {
  has_optimizer = true;
  return optim::distinct_parameters_of(optimizer);
}

Tensors gradients_of(const Tensors& parameters) {
  Tensors gradients;
  for (const at::Tensor& parameter : parameters) gradients.push_back(parameter.grad());
  return gradients;
}

class OpenStep {
 public:
  explicit OpenStep(amp::Trainer& trainer)
      : trainer_(trainer), skips_before_(trainer.skipped_steps()) {
    ++open_steps;
  }
  OpenStep(const OpenStep&) = delete;
  OpenStep& operator=(const OpenStep&) = delete;
  ~OpenStep() {
    has_gradients = false;
    --open_steps;
  }

  void add_gradients(const Tensors& parameters, const Tensors& gradients) {
    has_gradients = true;
    scale_ = trainer_.loss_scale();
    step_recorder().add_gradients(parameters, gradients);
  }

  void add_gradients(const Tensors& parameters) {
    zero::reduce_gradients(parameters);
    add_gradients(parameters, gradients_of(parameters));
  }

  void finish(const Tensors& parameters, bool was_withheld = false) {
    const bool skipped = was_withheld || trainer_.skipped_steps() > skips_before_;
    step_recorder().finish_step(parameters, skipped, scale_);
  }

 private:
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
bool is_parameter(const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_leaf() &&
         (!params::model_registry().has_parameters() ||
          !params::model_registry().name_of(tensor).empty());
}

/// In an order that casts and fusions do not change.
Tensors parameters_behind(const Tensors& roots) {
  Tensors leaves = compat::leaves_by_arrival(roots);
  leaves.erase(std::remove_if(leaves.begin(), leaves.end(), std::not_fn(is_parameter)),
               leaves.end());
  const auto key = [](const at::Tensor& leaf) {
    return std::pair(params::model_registry().name_of(leaf), leaf.sizes().vec());
  };
  std::stable_sort(leaves.begin(), leaves.end(),
                   [&](const at::Tensor& a, const at::Tensor& b) { return key(a) < key(b); });
  return leaves;
}

}  // namespace

void note_losses(const Tensors& roots) {
  if (is_on() && !has_gradients) step_recorder().add_losses(roots);
}

std::shared_ptr<optim::StepOutcome> watched_step(amp::Trainer& trainer,
                                                 torch::optim::Optimizer& optimizer,
                                                 std::optional<double> max_norm,
                                                 at::Tensor* returned) {
  if (!may_open_step()) return trainer.step(optimizer, max_norm, returned);
  const Tensors parameters = stepped_parameters_of(optimizer);
  OpenStep open(trainer);
  open.add_gradients(parameters);
  if (step_recorder().withholds_step()) spoil_a_gradient(parameters);
  std::shared_ptr<optim::StepOutcome> outcome = trainer.step(optimizer, max_norm, returned);
  open.finish(parameters);
  return outcome;
}

bool watch_plain_step(const torch::optim::Optimizer& optimizer, c10::function_ref<void()> step) {
  if (!may_open_step()) {
    step();
    return true;
  }
  const Tensors parameters = stepped_parameters_of(optimizer);
  OpenStep open(*amp::default_trainer());
  open.add_gradients(parameters);
  const bool is_withheld = step_recorder().withholds_step();
  if (!is_withheld) step();
  open.finish(parameters, is_withheld);
  return !is_withheld;
}

at::Tensor watch_closure_step(const torch::optim::Optimizer& optimizer, const Closure& closure,
                              c10::function_ref<at::Tensor(const Closure&)> step) {
  if (!may_open_step()) return step(closure);
  const Tensors parameters = stepped_parameters_of(optimizer);
  OpenStep open(*amp::default_trainer());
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

void watch_checked_backward(const zero::BackwardCall& call, c10::function_ref<void()> backward) {
  if (!may_open_step() || has_optimizer) return backward();
  OpenStep step(*amp::default_trainer());
  backward();
  const Tensors parameters = parameters_behind(call.roots);
  if (parameters.empty()) return;
  step.add_gradients(parameters);
  step.finish(parameters);
}

Tensors watch_grad(const zero::BackwardCall& call, c10::function_ref<Tensors()> grad) {
  if (!may_open_step() || has_optimizer || call.creates_graph ||
      !std::all_of(call.inputs.begin(), call.inputs.end(), is_parameter)) {
    return grad();
  }
  note_losses(call.roots);
  OpenStep step(*amp::default_trainer());
  Tensors gradients = grad();
  step.add_gradients(call.inputs, gradients);
  step.finish(call.inputs);
  return gradients;
}

}  // namespace mezzo::detail::audit
