// The public backward and step, on the default context.
#include "mezzo/training.h"

#include <torch/csrc/autograd/autograd.h>

#include "api/context.h"
#include "api/steps.h"
#include "zero/backward_call.h"

namespace mezzo {
namespace {

using detail::default_context;
using detail::Pass;
using detail::zero::BackwardCall;
using Tensors = std::vector<at::Tensor>;

BackwardCall call_of(const Tensors& roots, const Tensors& seeds, at::TensorList inputs,
                     std::optional<bool> retain_graph, bool create_graph) {
  return {roots, seeds.empty() ? Tensors(roots.size()) : seeds, inputs.vec(),
          retain_graph.value_or(create_graph), create_graph};
}

void backward_of_one(Pass pass, const at::Tensor& loss, const at::Tensor& gradient,
                     std::optional<bool> retain_graph, bool create_graph,
                     std::optional<at::TensorList> inputs) {
  detail::run_backward(
      default_context(), pass,
      call_of({loss}, {gradient}, inputs.value_or(at::TensorList()), retain_graph, create_graph),
      [&](const Tensors& seeds, bool retain) {
        loss.backward(seeds[0], retain, create_graph, inputs);
      });
}

void backward_of_many(Pass pass, const Tensors& losses, const Tensors& gradients,
                      std::optional<bool> retain_graph, bool create_graph, const Tensors& inputs) {
  detail::run_backward(default_context(), pass,
                       call_of(losses, gradients, inputs, retain_graph, create_graph),
                       [&](const Tensors& seeds, bool retain) {
                         torch::autograd::backward(losses, seeds, retain, create_graph, inputs);
                       });
}

}  // namespace

void backward(const at::Tensor& loss, const at::Tensor& gradient, std::optional<bool> retain_graph,
              bool create_graph, std::optional<at::TensorList> inputs) {
  backward_of_one(Pass::before_step, loss, gradient, retain_graph, create_graph, inputs);
}

void backward(const Tensors& losses, const Tensors& gradients, std::optional<bool> retain_graph,
              bool create_graph, const Tensors& inputs) {
  backward_of_many(Pass::before_step, losses, gradients, retain_graph, create_graph, inputs);
}

void checked_backward(const at::Tensor& loss, const at::Tensor& gradient,
                      std::optional<bool> retain_graph, bool create_graph,
                      std::optional<at::TensorList> inputs) {
  backward_of_one(Pass::checked, loss, gradient, retain_graph, create_graph, inputs);
}

void checked_backward(const Tensors& losses, const Tensors& gradients,
                      std::optional<bool> retain_graph, bool create_graph, const Tensors& inputs) {
  backward_of_many(Pass::checked, losses, gradients, retain_graph, create_graph, inputs);
}

Tensors grad(const Tensors& outputs, const Tensors& inputs, const Tensors& grad_outputs,
             std::optional<bool> retain_graph, bool create_graph, bool allow_unused) {
  const BackwardCall call = call_of(outputs, grad_outputs, inputs, retain_graph, create_graph);
  const auto run = [&](const Tensors& seeds, bool retain) {
    return torch::autograd::grad(outputs, inputs, seeds, retain, create_graph, allow_unused);
  };
  // A model's own forward may take gradients, inside an engine's call and at its precision.
  return detail::run_grad(detail::current_context(), call, run);
}

const at::Tensor& gradient(const at::Tensor& parameter) { return parameter.grad(); }

at::Tensor& mutable_gradient(const at::Tensor& parameter) { return parameter.mutable_grad(); }

StepResult step(torch::optim::Optimizer& optimizer) {
  return detail::run_step(default_context(), optimizer, std::nullopt);
}

at::Tensor step(torch::optim::Optimizer& optimizer,
                const torch::optim::Optimizer::LossClosure& closure) {
  return detail::run_closure_step(default_context(), optimizer, closure);
}

StepResult step(torch::optim::Optimizer& optimizer, MaxNorm max_norm) {
  return detail::run_step(default_context(), optimizer, max_norm.value);
}

double loss_scale() { return default_context().trainer().loss_scale(); }

int64_t skipped_steps() { return default_context().trainer().skipped_steps(); }

}  // namespace mezzo
