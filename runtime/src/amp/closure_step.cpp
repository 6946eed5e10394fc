#include "amp/closure_step.h"

#include <ATen/ops/full_like.h>
#include <torch/optim.h>

#include <typeinfo>

#include "amp/context.h"
#include "amp/own_step.h"
#include "autocast/precision/lowering.h"
#include "autocast/region.h"
#include "mezzo/optim.h"
#include "mezzo/ranks.h"
#include "optim/parameters.h"

namespace mezzo::detail::amp {
namespace {

/// Worse than any real loss, yet finite, so that a line search can interpolate back from it.
constexpr double kRejectedLoss = 1e30;

Evaluation evaluate_checked(Trainer& trainer, const torch::optim::Optimizer::LossClosure& closure) {
  const Trainer::Checking checking(trainer);
  at::Tensor loss = closure();
  return {loss, checking.any_failed()};
}

at::Tensor step_with_evaluations(Context& context, torch::optim::Optimizer& optimizer,
                                 const std::function<Evaluation()>& evaluate) {
  const bool had_state = !optimizer.state().empty();
  const bool searches = dynamic_cast<const torch::optim::LBFGS*>(&optimizer) != nullptr;
  bool is_first = true;
  try {
    return own_step(context, optimizer, [&] {
      const Evaluation evaluation = evaluate();
      const bool was_first = std::exchange(is_first, false);
      if (evaluation.failed && was_first) throw Evaluation(evaluation);
      // A failed evaluation has a zero gradient, which a line search would take for a minimum.
      if (evaluation.failed && searches) {
        return at::full_like(evaluation.loss, kRejectedLoss, c10::kDouble);
      }
      // All ranks must see one loss, or their line searches would differ.
      return context.job.is_distributed() && evaluation.loss.defined() ? average(evaluation.loss)
                                                                       : evaluation.loss;
    });
  } catch (const Evaluation& first) {
    if (!had_state) optimizer.state().clear();
    return first.loss;
  }
}

}  // namespace

bool evaluates_once(const torch::optim::Optimizer& optimizer) {
  const std::type_info& type = typeid(optimizer);
  return type == typeid(torch::optim::SGD) || type == typeid(torch::optim::Adam) ||
         type == typeid(torch::optim::AdamW) || type == typeid(torch::optim::RMSprop) ||
         type == typeid(torch::optim::Adagrad) || type == typeid(mezzo::optim::Lion) ||
         type == typeid(mezzo::optim::Lamb);
}

Evaluation evaluate_closure(Trainer& trainer, const torch::optim::Optimizer::LossClosure& closure) {
  const c10::AutoGradMode with_gradients(true);
  return evaluate_checked(trainer, closure);
}

at::Tensor closure_step(Context& context, Trainer& trainer, torch::optim::Optimizer& optimizer,
                        const torch::optim::Optimizer::LossClosure& closure) {
  const RegionMode callers_mode = autocast::current_mode();
  const autocast::OutsideRegions outside(context);
  const auto evaluate = [&] {
    const autocast::Region callers_region(context, callers_mode);
    return evaluate_checked(trainer, closure);
  };
  const std::vector<at::Tensor> parameters = optim::parameters_of(optimizer);
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].requires_grad()) require_master(context, parameters[i], i);
  }
  // An optimizer may start from the gradients that it finds, as sharpness-aware ones do.
  if (!trainer.admits_step(optimizer)) {
    const c10::AutoGradMode with_gradients(true);
    return evaluate().loss;
  }
  std::optional<autocast::WithoutLowering> exact;
  if (dynamic_cast<const torch::optim::LBFGS*>(&optimizer) != nullptr) {
    exact.emplace(
        context,
        "LBFGS's closure runs in fp32, since it compares losses and gradients that differ by less "
        "than 16 bits can hold");
  }
  return step_with_evaluations(context, optimizer, evaluate);
}

}  // namespace mezzo::detail::amp
