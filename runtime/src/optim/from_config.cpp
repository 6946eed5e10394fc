#include "optim/from_config.h"

#include <torch/optim/adagrad.h>
#include <torch/optim/sgd.h>

#include <utility>

#include "mezzo/optim.h"
#include "optim/adagrad_state.h"
#include "optim/parameters.h"
#include "optim/uncorrected_adam.h"

namespace mezzo::detail::optim {
namespace {

template <class Options>
Options options_with_betas(const config::Optimizer& wanted) {
  return Options(wanted.rate)
      .betas({wanted.betas[0], wanted.betas[1]})
      .weight_decay(wanted.weight_decay);
}

template <class Corrected, class Uncorrected, class Options>
std::unique_ptr<torch::optim::Optimizer> make_adam(const config::Optimizer& wanted,
                                                   std::vector<at::Tensor> parameters) {
  const Options options =
      options_with_betas<Options>(wanted).eps(wanted.epsilon).amsgrad(wanted.amsgrad);
  if (wanted.bias_correction) return std::make_unique<Corrected>(std::move(parameters), options);
  return std::make_unique<Uncorrected>(std::move(parameters), options);
}

torch::optim::SGDOptions sgd_options_for(const config::Optimizer& wanted) {
  return torch::optim::SGDOptions(wanted.rate)
      .momentum(wanted.momentum)
      .dampening(wanted.dampening)
      .weight_decay(wanted.weight_decay)
      .nesterov(wanted.nesterov);
}

std::unique_ptr<torch::optim::Optimizer> make_adagrad(const config::Optimizer& wanted,
                                                      std::vector<at::Tensor> parameters) {
  auto adagrad = std::make_unique<torch::optim::Adagrad>(
      std::move(parameters), torch::optim::AdagradOptions(wanted.rate)
                                 .lr_decay(wanted.rate_decay)
                                 .weight_decay(wanted.weight_decay)
                                 .initial_accumulator_value(wanted.initial_accumulator)
                                 .eps(wanted.epsilon));
  widen_adagrad_state(*adagrad);
  return adagrad;
}

mezzo::optim::LambOptions lamb_options_for(const config::Optimizer& wanted) {
  return options_with_betas<mezzo::optim::LambOptions>(wanted)
      .eps(wanted.epsilon)
      .bias_correction(wanted.bias_correction)
      .max_coeff(wanted.max_coefficient)
      .min_coeff(wanted.min_coefficient)
      .eps_inside_sqrt(wanted.epsilon_inside_sqrt);
}

template <class Options>
bool set_betas_if(torch::optim::OptimizerOptions& any, std::optional<double> beta1,
                  std::optional<double> beta2) {
  auto* options = dynamic_cast<Options*>(&any);
  if (options == nullptr) return false;
  const auto [old_beta1, old_beta2] = options->betas();
  options->betas({beta1.value_or(old_beta1), beta2.value_or(old_beta2)});
  return true;
}

}  // namespace

std::unique_ptr<torch::optim::Optimizer> make_optimizer(const config::Optimizer& wanted,
                                                        std::vector<at::Tensor> parameters) {
  drop_repeats(parameters);
  switch (wanted.type) {
    case config::OptimizerType::adam:
      return make_adam<torch::optim::Adam, UncorrectedAdam, torch::optim::AdamOptions>(
          wanted, std::move(parameters));
    case config::OptimizerType::adamw:
      return make_adam<torch::optim::AdamW, UncorrectedAdamW, torch::optim::AdamWOptions>(
          wanted, std::move(parameters));
    case config::OptimizerType::sgd:
      return std::make_unique<torch::optim::SGD>(std::move(parameters), sgd_options_for(wanted));
    case config::OptimizerType::adagrad:
      return make_adagrad(wanted, std::move(parameters));
    case config::OptimizerType::lion:
      return std::make_unique<mezzo::optim::Lion>(
          std::move(parameters), options_with_betas<mezzo::optim::LionOptions>(wanted));
    case config::OptimizerType::lamb:
      return std::make_unique<mezzo::optim::Lamb>(std::move(parameters), lamb_options_for(wanted));
  }
  TORCH_INTERNAL_ASSERT(false, "unknown optimizer type");
}

bool set_betas(torch::optim::OptimizerOptions& options, std::optional<double> beta1,
               std::optional<double> beta2) {
  return set_betas_if<torch::optim::AdamOptions>(options, beta1, beta2) ||
         set_betas_if<torch::optim::AdamWOptions>(options, beta1, beta2) ||
         set_betas_if<mezzo::optim::LionOptions>(options, beta1, beta2) ||
         set_betas_if<mezzo::optim::LambOptions>(options, beta1, beta2);
}

}  // namespace mezzo::detail::optim
