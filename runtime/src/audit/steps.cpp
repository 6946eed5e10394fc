#include "audit/steps.h"

#include <algorithm>

#include "audit/context.h"
#include "optim/parameters.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/graph_survey.h"
#include "zero/averaging.h"
#include "zero/backward_call.h"

namespace mezzo::detail::audit {
namespace {

using Tensors = std::vector<at::Tensor>;

/// A closure, or an optimizer that wraps another, makes steps inside a step. They do not count.
bool may_open_step(Context& context) {
  return !context.channel.request().infers && context.steps.open_steps == 0 &&
         !compat::is_in_backward_pass();
}

Tensors gradients_of(const Tensors& parameters) {
  Tensors gradients;
  for (const at::Tensor& parameter : parameters) gradients.push_back(parameter.grad());
  return gradients;
}

class OpenStep : public amp::StepWatch {
 public:
  OpenStep(const OpenStep&) = delete;
  OpenStep& operator=(const OpenStep&) = delete;
  ~OpenStep() override {
    context_.steps.has_gradients = false;
    --context_.steps.open_steps;
  }

  bool on_gradients() override { return true; }

 protected:
  explicit OpenStep(Context& context)
      : context_(context), skips_before_(context.trainer().skipped_steps()) {
    ++context_.steps.open_steps;
  }

  void add_gradients(const Tensors& parameters, const Tensors& gradients) {
    context_.steps.has_gradients = true;
    scale_ = context_.trainer().loss_scale();
    context_.recorder.add_gradients(context_, parameters, gradients);
  }

  void add_gradients(const Tensors& parameters) {
    zero::reduce_gradients(context_, parameters);
    add_gradients(parameters, gradients_of(parameters));
  }

  void finish(const Tensors& parameters, bool was_withheld = false) {
    const bool skipped = was_withheld || context_.trainer().skipped_steps() > skips_before_;
    context_.recorder.finish_step(context_, parameters, skipped, scale_);
  }

  Context& context_;

 private:
  int64_t skips_before_;
  double scale_ = 1;
};

/// An input may have a gradient too, as in an adversarial search. Only names tell it from a
/// parameter.
bool is_parameter(Context& context, const at::Tensor& tensor) {
  return tensor.defined() && tensor.is_leaf() &&
         (!context.params.has_names() || !context.params.name_of(tensor).empty());
}

/// Returns the parameters that `roots` depend on, in an order that casts and fusions do not change.
Tensors parameters_behind(Context& context, const Tensors& roots) {
  Tensors leaves = compat::leaves_by_arrival(roots);
  leaves.erase(std::remove_if(leaves.begin(), leaves.end(),
                              [&](const at::Tensor& leaf) { return !is_parameter(context, leaf); }),
               leaves.end());
  const auto key = [&](const at::Tensor& leaf) {
    return std::pair(context.params.name_of(leaf), leaf.sizes().vec());
  };
  std::stable_sort(leaves.begin(), leaves.end(),
                   [&](const at::Tensor& a, const at::Tensor& b) { return key(a) < key(b); });
  return leaves;
}

class OptimizerStep final : public OpenStep {
 public:
  OptimizerStep(Context& context, const torch::optim::Optimizer& optimizer, bool may_skip)
      : OpenStep(context),
        parameters_(optim::distinct_parameters_of(optimizer)),
        may_skip_(may_skip) {
    context.steps.has_optimizer = true;
  }

  // Only a closure's first evaluation is recorded. The later ones are at other weights.
  bool on_gradients() override {
    if (std::exchange(has_gradients_, true)) return true;
    add_gradients(parameters_);
    is_withheld_ = may_skip_ && context_.recorder.withholds_step(context_);
    return !is_withheld_;
  }

  void on_end(const Tensors& /*returned*/) override { finish(parameters_, is_withheld_); }

 private:
  Tensors parameters_;
  bool may_skip_;
  bool has_gradients_ = false;
  bool is_withheld_ = false;
};

/// A pass whose gradients go into an update that is written by hand.
class StepByHand final : public OpenStep {
 public:
  StepByHand(Context& context, const zero::BackwardCall& call)
      : OpenStep(context), roots_(call.roots), inputs_(call.inputs) {}

  void on_end(const Tensors& returned) override {
    const Tensors parameters = returned.empty() ? parameters_behind(context_, roots_) : inputs_;
    if (parameters.empty()) return;
    returned.empty() ? add_gradients(parameters) : add_gradients(parameters, returned);
    finish(parameters);
  }

 private:
  Tensors roots_;
  Tensors inputs_;
};

class StepObserver final : public amp::Observer {
 public:
  std::unique_ptr<amp::StepWatch> on_backward(amp::Context& current, const zero::BackwardCall& call,
                                              bool is_checked) override {
    auto& context = static_cast<Context&>(current);
    if (!context.steps.has_gradients) context.recorder.add_losses(call.roots);
    return is_checked && counts_by_hand(context) ? std::make_unique<StepByHand>(context, call)
                                                 : nullptr;
  }

  std::unique_ptr<amp::StepWatch> on_grad(amp::Context& current,
                                          const zero::BackwardCall& call) override {
    auto& context = static_cast<Context&>(current);
    const auto is_trained = [&](const at::Tensor& input) { return is_parameter(context, input); };
    const bool is_step = counts_by_hand(context) && !call.creates_graph &&
                         std::all_of(call.inputs.begin(), call.inputs.end(), is_trained);
    return is_step ? on_backward(context, call, /*is_checked=*/true) : nullptr;
  }

  std::unique_ptr<amp::StepWatch> on_step(amp::Context& current,
                                          const torch::optim::Optimizer& optimizer,
                                          bool may_skip) override {
    auto& context = static_cast<Context&>(current);
    return may_open_step(context) ? std::make_unique<OptimizerStep>(context, optimizer, may_skip)
                                  : nullptr;
  }

 private:
  /// Updates by hand are steps only in a program that has not stepped an optimizer.
  static bool counts_by_hand(Context& context) {
    return may_open_step(context) && !context.steps.has_optimizer;
  }
};

}  // namespace

std::unique_ptr<amp::Observer> make_step_observer() { return std::make_unique<StepObserver>(); }

}  // namespace mezzo::detail::audit
