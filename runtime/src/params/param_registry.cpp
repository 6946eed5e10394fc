#include "params/param_registry.h"

#include <algorithm>

#include "params/context.h"

namespace mezzo::detail::params {

ParamState* ParamRegistry::find(const at::Tensor& parameter) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<ParamState>* state = states_.find(parameter);
  return state != nullptr ? state->get() : nullptr;
}

const std::shared_ptr<ParamState>& ParamRegistry::entry_of(const at::Tensor& parameter) {
  std::shared_ptr<ParamState>& state = states_[parameter];
  if (!state) {
    state = std::make_shared<ParamState>();
    state->parameter = compat::WeakTensor(parameter);
  }
  return state;
}

ParamState& ParamRegistry::of(const at::Tensor& parameter) {
  const std::lock_guard lock(mutex_);
  return *entry_of(parameter);
}

std::vector<std::pair<at::Tensor, ParamState*>> ParamRegistry::all() {
  const std::lock_guard lock(mutex_);
  std::vector<std::pair<at::Tensor, ParamState*>> alive;
  states_.for_each([&](const at::Tensor& parameter, const std::shared_ptr<ParamState>& state) {
    alive.emplace_back(parameter, state.get());
  });
  return alive;
}

void ParamRegistry::sweep() {
  const std::lock_guard lock(mutex_);
  // These wait for the other ranks, but need not keep their memory meanwhile.
  for (const std::shared_ptr<ParamState>& state : distributed_) {
    if (!state->parameter.expired()) continue;
    state->master.reset();
    state->training.clear();
  }
  states_.sweep();
}

TrainingState* ParamRegistry::find_training(const env::Context& context,
                                            const at::Tensor& parameter) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<ParamState>* state = states_.find(parameter);
  if (state == nullptr) return nullptr;
  for (TrainingState& each : (*state)->training) {
    if (each.context == &context) return &each;
  }
  return nullptr;
}

TrainingState& ParamRegistry::training(const env::Context& context, const at::Tensor& parameter) {
  if (TrainingState* found = find_training(context, parameter)) return *found;
  const std::lock_guard lock(mutex_);
  // Another thread may have been quicker.
  if (TrainingState* found = find_training(context, parameter)) return *found;
  TrainingState& added = entry_of(parameter)->training.emplace_back();
  added.context = &context;
  return added;
}

void ParamRegistry::forget_training(const env::Context& context) {
  const std::lock_guard lock(mutex_);
  states_.sweep();
  for (const auto& [parameter, state] : all()) {
    state->training.remove_if([&](const TrainingState& each) { return each.context == &context; });
  }
}

void ParamRegistry::add_names(const torch::nn::Module& model) {
  const std::lock_guard lock(mutex_);
  for (const auto& item : model.named_parameters()) {
    if (!item.value().defined()) continue;
    entry_of(item.value())->name = item.key();
    has_names_ = true;
  }
}

std::string ParamRegistry::name_of(const at::Tensor& parameter) {
  const std::lock_guard lock(mutex_);
  const ParamState* state = find(parameter);
  return state != nullptr ? state->name : "";
}

void ParamRegistry::claim_for_engine(const std::vector<at::Tensor>& parameters,
                                     const std::shared_ptr<env::Context>& engine) {
  const std::lock_guard lock(mutex_);
  for (const at::Tensor& parameter : parameters) entry_of(parameter)->engine = engine;
  if (std::count(engines_.begin(), engines_.end(), engine.get()) == 0)
    engines_.push_back(engine.get());
}

void ParamRegistry::release_engine(const env::Context& engine) {
  const std::lock_guard lock(mutex_);
  engines_.erase(std::remove(engines_.begin(), engines_.end(), &engine), engines_.end());
}

bool ParamRegistry::has_other_engine_than(const env::Context& engine) {
  const std::lock_guard lock(mutex_);
  return std::any_of(engines_.begin(), engines_.end(),
                     [&](const env::Context* each) { return each != &engine; });
}

std::shared_ptr<env::Context> ParamRegistry::engine_of(const at::Tensor& parameter) {
  const std::lock_guard lock(mutex_);
  const ParamState* state = engines_.empty() ? nullptr : find(parameter);
  if (state == nullptr) return nullptr;
  // A graph may keep the context of an engine that has gone.
  std::shared_ptr<env::Context> engine = state->engine.lock();
  return std::count(engines_.begin(), engines_.end(), engine.get()) != 0 ? engine : nullptr;
}

ParamStates ParamRegistry::distributed() {
  const std::lock_guard lock(mutex_);
  return distributed_;
}

std::shared_ptr<ParamState> ParamRegistry::find_distributed(const at::Tensor& parameter) {
  if (!has_distributed()) return nullptr;
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<ParamState>* state = states_.find(parameter);
  return state != nullptr && (*state)->storage ? *state : nullptr;
}

std::shared_ptr<ParamState> ParamRegistry::add_distributed(const at::Tensor& parameter,
                                                           std::unique_ptr<ParamStorage> storage) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<ParamState>& state = distributed_.emplace_back(entry_of(parameter));
  state->storage = std::move(storage);
  state->number = next_number_++;
  has_distributed_ = true;
  return state;
}

void ParamRegistry::remove_distributed(const ParamStates& gone) {
  if (gone.empty()) return;
  const std::lock_guard lock(mutex_);
  for (const std::shared_ptr<ParamState>& state : gone) state->storage = nullptr;
  const auto is_gone = [](const std::shared_ptr<ParamState>& state) { return !state->storage; };
  distributed_.erase(std::remove_if(distributed_.begin(), distributed_.end(), is_gone),
                     distributed_.end());
  states_.sweep();
}

std::string describe_parameter(Context& context, const at::Tensor& parameter, size_t index) {
  if (!parameter.defined()) return c10::str("parameter ", index);
  const std::string name = context.params.name_of(parameter);
  if (!name.empty()) return "'" + name + "'";
  return c10::str("parameter ", index, " (shape ", parameter.sizes(),
                  ", in no model given to mezzo::attach)");
}

}  // namespace mezzo::detail::params
