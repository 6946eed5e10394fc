#include "checkpoint/optimizer_kinds.h"

#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <algorithm>
#include <array>
#include <typeinfo>

#include "mezzo/optim.h"
#include "optim/uncorrected_adam.h"

namespace mezzo::detail::checkpoint {
namespace {

constexpr bool kOptionalTensor = true;

template <class Options>
Fields adam_options_fields(Options& options) {
  return {{"lr", &options.lr()},
          {"beta1", &std::get<0>(options.betas())},
          {"beta2", &std::get<1>(options.betas())},
          {"eps", &options.eps()},
          {"weight_decay", &options.weight_decay()},
          {"amsgrad", &options.amsgrad()}};
}

template <class State>
Fields adam_state_fields(State& state) {
  return {{"step", &state.step()},
          {"exp_avg", &state.exp_avg()},
          {"exp_avg_sq", &state.exp_avg_sq()},
          {"max_exp_avg_sq", &state.max_exp_avg_sq(), kOptionalTensor}};
}

Fields fields_of(torch::optim::AdamOptions& options) { return adam_options_fields(options); }
Fields fields_of(torch::optim::AdamParamState& state) { return adam_state_fields(state); }
Fields fields_of(torch::optim::AdamWOptions& options) { return adam_options_fields(options); }
Fields fields_of(torch::optim::AdamWParamState& state) { return adam_state_fields(state); }

Fields fields_of(torch::optim::SGDOptions& options) {
  return {{"lr", &options.lr()},
          {"momentum", &options.momentum()},
          {"dampening", &options.dampening()},
          {"weight_decay", &options.weight_decay()},
          {"nesterov", &options.nesterov()}};
}
Fields fields_of(torch::optim::SGDParamState& state) {
  return {{"momentum_buffer", &state.momentum_buffer()}};
}

Fields fields_of(torch::optim::AdagradOptions& options) {
  return {{"lr", &options.lr()},
          {"lr_decay", &options.lr_decay()},
          {"weight_decay", &options.weight_decay()},
          {"initial_accumulator_value", &options.initial_accumulator_value()},
          {"eps", &options.eps()}};
}
Fields fields_of(torch::optim::AdagradParamState& state) {
  return {{"step", &state.step()}, {"sum", &state.sum()}};
}

Fields fields_of(torch::optim::RMSpropOptions& options) {
  return {{"lr", &options.lr()},
          {"alpha", &options.alpha()},
          {"eps", &options.eps()},
          {"weight_decay", &options.weight_decay()},
          {"momentum", &options.momentum()},
          {"centered", &options.centered()}};
}
Fields fields_of(torch::optim::RMSpropParamState& state) {
  return {{"step", &state.step()},
          {"square_avg", &state.square_avg()},
          {"momentum_buffer", &state.momentum_buffer(), kOptionalTensor},
          {"grad_avg", &state.grad_avg(), kOptionalTensor}};
}

Fields fields_of(mezzo::optim::LionOptions& options) {
  return {{"lr", &options.lr()},
          {"beta1", &std::get<0>(options.betas())},
          {"beta2", &std::get<1>(options.betas())},
          {"weight_decay", &options.weight_decay()}};
}
Fields fields_of(mezzo::optim::LionParamState& state) { return {{"exp_avg", &state.exp_avg()}}; }

Fields fields_of(mezzo::optim::LambOptions& options) {
  return {{"lr", &options.lr()},
          {"beta1", &std::get<0>(options.betas())},
          {"beta2", &std::get<1>(options.betas())},
          {"eps", &options.eps()},
          {"weight_decay", &options.weight_decay()},
          {"bias_correction", &options.bias_correction()},
          {"max_coeff", &options.max_coeff()},
          {"min_coeff", &options.min_coeff()},
          {"eps_inside_sqrt", &options.eps_inside_sqrt()}};
}
Fields fields_of(mezzo::optim::LambParamState& state) {
  return {
      {"step", &state.step()}, {"exp_avg", &state.exp_avg()}, {"exp_avg_sq", &state.exp_avg_sq()}};
}

template <class Derived, class Base>
Fields fields_if(Base& object) {
  auto* derived = dynamic_cast<Derived*>(&object);
  return derived != nullptr ? fields_of(*derived) : Fields();
}

template <class... Classes>
bool is_exactly(const torch::optim::Optimizer& optimizer) {
  return ((typeid(optimizer) == typeid(Classes)) || ...);
}

template <class Options, class State, class... Classes>
OptimizerKind kind_named(const char* name) {
  using StateSlot = std::unique_ptr<torch::optim::OptimizerParamState>;
  return {name, is_exactly<Classes...>, fields_if<Options>, fields_if<State>,
          []() -> StateSlot { return std::make_unique<State>(); }};
}

// Only the types are looked at. A clone would not do, since a program's own state may have none.
bool is_of_kind(const torch::optim::Optimizer& optimizer, const OptimizerKind& kind) {
  auto& groups = const_cast<torch::optim::Optimizer&>(optimizer).param_groups();
  const auto has_options = [&](auto& group) {
    return !kind.options_fields(group.options()).empty();
  };
  const auto has_state = [&](const auto& slot) {
    return !slot.second || !kind.state_fields(*slot.second).empty();
  };
  return (!groups.empty() || kind.is_stock(optimizer)) &&
         std::all_of(groups.begin(), groups.end(), has_options) &&
         std::all_of(optimizer.state().begin(), optimizer.state().end(), has_state);
}

}  // namespace

const OptimizerKind* kind_of(const torch::optim::Optimizer& optimizer) {
  namespace stock = torch::optim;
  namespace ours = mezzo::optim;
  static const std::array kinds{
      kind_named<stock::AdamOptions, stock::AdamParamState, stock::Adam, optim::UncorrectedAdam>(
          "Adam"),
      kind_named<stock::AdamWOptions, stock::AdamWParamState, stock::AdamW,
                 optim::UncorrectedAdamW>("AdamW"),
      kind_named<stock::SGDOptions, stock::SGDParamState, stock::SGD>("SGD"),
      kind_named<stock::AdagradOptions, stock::AdagradParamState, stock::Adagrad>("Adagrad"),
      kind_named<stock::RMSpropOptions, stock::RMSpropParamState, stock::RMSprop>("RMSprop"),
      kind_named<ours::LionOptions, ours::LionParamState, ours::Lion>("Lion"),
      kind_named<ours::LambOptions, ours::LambParamState, ours::Lamb>("Lamb")};
  for (const OptimizerKind& kind : kinds) {
    if (is_of_kind(optimizer, kind)) return &kind;
  }
  return nullptr;
}

}  // namespace mezzo::detail::checkpoint
