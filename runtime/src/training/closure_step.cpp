#include "training/closure_step.h"

#include <ATen/ops/full_like.h>
#include <torch/optim.h>

#include <typeinfo>

#include "region/region.h"
#include "support/optimizers.h"
#include "training/own_step.h"

namespace mezzo::detail {
namespace {

namespace optim = torch::optim;

/// Worse than any real loss, yet finite, so that a line search can interpolate back from it.
constexpr double kRejectedLoss = 1e30;

/// Also thrown through the optimizer's step, to leave it. So it is no std::exception.
struct Evaluation {
  at::Tensor loss;
  bool failed;
};

/// Whether `step(closure)` is `closure()` and then `step()`.
bool evaluates_once(const optim::Optimizer& optimizer) {
  const std::type_info& type = typeid(optimizer);
  return type == typeid(optim::SGD) || type == typeid(optim::Adam) ||
         type == typeid(optim::AdamW) || type == typeid(optim::RMSprop) ||
         type == typeid(optim::Adagrad);
}

at::Tensor step_with_evaluations(optim::Optimizer& optimizer,
                                 const std::function<Evaluation()>& evaluate) {
  const bool had_state = !optimizer.state().empty();
  const bool searches = dynamic_cast<const optim::LBFGS*>(&optimizer) != nullptr;
  bool is_first = true;
  try {
    return own_step(optimizer, [&] {
      const Evaluation evaluation = evaluate();
      const bool was_first = std::exchange(is_first, false);
      if (evaluation.failed && was_first) throw Evaluation(evaluation);
      // With its zero gradient, the point would pass for a minimum.
      if (evaluation.failed && searches) {
        return at::full_like(evaluation.loss, kRejectedLoss, c10::kDouble);
      }
      return evaluation.loss;
    });
  } catch (const Evaluation& first) {
    if (!had_state) optimizer.state().clear();
    return first.loss;
  }
}

}  // namespace

at::Tensor closure_step(Trainer& trainer, optim::Optimizer& optimizer,
                        const optim::Optimizer::LossClosure& closure) {
  const RegionMode callers_mode = current_mode();
  const RegionGuard outside(RegionMode::off);
  const auto evaluate = [&]() -> Evaluation {
    const Trainer::Checking checking(trainer);
    const RegionGuard callers_region(callers_mode);
    at::Tensor loss = closure();
    return {loss, checking.any_failed()};
  };
  const auto evaluate_with_gradients = [&] {
    const c10::AutoGradMode with_gradients(true);
    return evaluate();
  };

  if (evaluates_once(optimizer)) {
    const Evaluation evaluation = evaluate_with_gradients();
    if (!evaluation.failed) trainer.step(optimizer, std::nullopt);
    return evaluation.loss;
  }
  const std::vector<at::Tensor> parameters = parameters_of(optimizer);
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].requires_grad()) require_master(parameters[i], i);
  }
  // An optimizer may start from the gradients that it finds, as sharpness-aware ones do.
  if (!trainer.admits_step(optimizer)) return evaluate_with_gradients().loss;
  at::Tensor loss = step_with_evaluations(optimizer, evaluate);
  WeightCopies::weights_changed();
  return loss;
}

}  // namespace mezzo::detail
