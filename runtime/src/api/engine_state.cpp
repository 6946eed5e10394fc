#include "api/engine_state.h"

#include <algorithm>
#include <utility>

#include "api/config_reader.h"
#include "env/backends.h"
#include "env/entry.h"
#include "env/hardware.h"
#include "env/settings.h"
#include "env/warnings.h"
#include "mezzo/error.h"
#include "mezzo/weights.h"
#include "optim/from_config.h"
#include "optim/parameters.h"
#include "params/param_state.h"
#include "params/statistics.h"
#include "torch_compat/graph_survey.h"
#include "torch_compat/proxy.h"
#include "zero/registration.h"

namespace mezzo::detail {
namespace {

std::shared_ptr<torch::nn::Module> required_model(std::shared_ptr<torch::nn::Module> model) {
  if (!model) throw Error("mezzo::initialize was given a null model");
  return model;
}

std::optional<c10::ScalarType> low_type_among(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) {
    if (env::is_16_bit(parameter.scalar_type())) return parameter.scalar_type();
  }
  return std::nullopt;
}

env::Settings settings_for(const config::Config& config,
                           const std::vector<at::Tensor>& parameters) {
  env::Settings chosen = env::choose_settings_here(&config);
  const std::optional<c10::ScalarType> programs_own = low_type_among(parameters);
  if (chosen.can_change && programs_own) chosen.take_type(*programs_own, env::detect_hardware());
  chosen.can_change = false;
  return chosen;
}

std::shared_ptr<Context> context_for(const Config& source, bool has_optimizer,
                                     const std::vector<at::Tensor>& parameters) {
  Context& root = default_context();
  config::Config config = ConfigReader::read(root, source, has_optimizer);
  env::Settings settings = settings_for(config, parameters);
  return std::make_shared<Context>(
      Context::Origin{env::share(root), {}, std::move(config), std::move(settings)});
}

/// Makes a model fp32 that the program halved itself, so that lower_weights can halve just the
/// layers that get masters.
void widen_16_bit_weights(Context& context, torch::nn::Module& model,
                          const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) {
    if (!env::is_16_bit(parameter.scalar_type()) || compat::is_proxy(parameter)) continue;
    parameter.set_data(parameter.variable_data().to(c10::kFloat));
    context.masters.find(parameter);  // Gives back the bits that an earlier master had.
  }
  for (const at::Tensor& buffer : model.buffers()) {
    if (buffer.defined() && env::is_16_bit(buffer.scalar_type()))
      buffer.set_data(buffer.to(c10::kFloat));
  }
}

void warn_of_unscaled_crossing(Context& context) {
  context.unscaled_crossing_warning.print(
      "an engine with no loss scale takes its gradient through the model of an fp16 engine, so "
      "small gradients become zero. Give both fp16, or neither.");
}

}  // namespace

EngineState::EngineState(std::shared_ptr<torch::nn::Module> own_model, const Config& source,
                         std::shared_ptr<torch::optim::Optimizer> own_optimizer)
    : model(required_model(std::move(own_model))),

      optimizer(std::move(own_optimizer)),
      own_context(context_for(source, optimizer != nullptr, optim::distinct(model->parameters()))) {
  const env::ContextScope scope(context);
  context.announce();
  const std::vector<at::Tensor> model_parameters = optim::distinct(model->parameters());
  context.attach(*model);
  const bool is_halved = low_type_among(model_parameters).has_value();
  if (is_halved) widen_16_bit_weights(context, *model, model_parameters);
  zero::register_model(context, *model, config.zero, params::Priority::engine);
  if (is_halved) lower_weights(*model);
  if (context.settings().is_fp32()) params::guard_statistics(context, *model);
  if (optimizer || config.optimizer) take_optimizer(model_parameters);
  if (!ConfigReader::differs_from_environment(source))
    default_context().offer_settings(context.settings());
}

void EngineState::take_optimizer(const std::vector<at::Tensor>& model_parameters) {
  if (!optimizer) optimizer = optim::make_optimizer(*config.optimizer, model_parameters);
  if (!optim::first_parameter_of(*optimizer).defined()) {
    throw Error(
        "mezzo::initialize found no parameters to train.\nRegister the model's layers with "
        "register_module, and give them to the optimizer.");
  }
  session.set_optimizer(*optimizer);
  if (config.scheduler) session.rate(*optimizer, 0);  // Checks it against the groups.
  zero::prepare_step(context, *optimizer, config.zero);
  claim_parameters();
  const auto is_trained = [&](const at::Tensor& each) {
    return params::engine_of(context, each) == own_context;
  };
  if (std::none_of(model_parameters.begin(), model_parameters.end(), is_trained)) {
    env::print_warning(
        "the optimizer given to mezzo::initialize holds none of the model's parameters");
  }
}

torch::optim::Optimizer& EngineState::required_optimizer() const {
  if (optimizer) return *optimizer;
  throw Error("this engine can only evaluate: " + config.name +
              " has no \"optimizer\".\nAdd one, or call mezzo::initialize(model, optimizer, "
              "config).");
}

void EngineState::claim_parameters() const {
  context.params.claim_for_engine(optim::distinct_parameters_of(*optimizer), own_context);
}

std::vector<at::Tensor> EngineState::inputs_for(const at::Tensor& loss) const {
  if (!context.params.has_other_engine_than(context)) return {};
  std::vector<at::Tensor> leaves = compat::survey_graph({loss}).leaves;
  const auto foreign = std::remove_if(leaves.begin(), leaves.end(), [&](const at::Tensor& leaf) {
    const std::shared_ptr<Context> owner = params::engine_of(context, leaf);
    if (!owner || owner == own_context) return false;
    if (owner->settings().scales_loss() && !session.scales_loss())
      warn_of_unscaled_crossing(context);
    return true;
  });
  if (foreign == leaves.end()) return {};
  if (foreign == leaves.begin()) {
    throw Error(
        "this loss depends only on the parameters of other engines.\nCall backward on the engine "
        "whose model should learn from it.");
  }
  leaves.erase(foreign, leaves.end());
  return leaves;
}

void EngineState::clear_gradients() const {
  for (const at::Tensor& parameter : optim::parameters_of(required_optimizer())) {
    if (parameter.defined()) parameter.mutable_grad().reset();
  }
}

}  // namespace mezzo::detail
