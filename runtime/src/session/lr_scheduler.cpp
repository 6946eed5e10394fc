#include "session/lr_scheduler.h"

#include <algorithm>
#include <utility>

#include "config/schedule.h"
#include "env/warnings.h"
#include "optim/from_config.h"

namespace mezzo::detail::session {
namespace {

std::vector<double> rates_of(const torch::optim::Optimizer& optimizer) {
  std::vector<double> rates;
  for (const auto& group : optimizer.param_groups()) rates.push_back(group.options().get_lr());
  return rates;
}

// Before the first update, the only record of the rate that an optimizer was made with is its
// defaults. With several groups, those say nothing: each group may have been made with its own.
bool was_set_since_construction(const torch::optim::Optimizer& optimizer) {
  const auto& groups = optimizer.param_groups();
  return groups.size() == 1 && groups.front().options().get_lr() != optimizer.defaults().get_lr();
}

}  // namespace

LrScheduler::ScopedRates::ScopedRates(torch::optim::Optimizer& optimizer,
                                      std::vector<double> own_rates)
    : optimizer_(optimizer), own_rates_(std::move(own_rates)) {}

LrScheduler::ScopedRates::~ScopedRates() {
  for (size_t i = 0; i < own_rates_.size(); ++i) {
    optimizer_.param_groups()[i].options().set_lr(own_rates_[i]);
  }
}

// Adding or removing a group does not count as changing a rate.
bool LrScheduler::were_changed(const torch::optim::Optimizer& optimizer, int64_t updates) const {
  if (own_rates_.empty()) return updates == 0 && was_set_since_construction(optimizer);
  const std::vector<double> rates = rates_of(optimizer);
  const auto [before, now] =
      std::mismatch(own_rates_.begin(), own_rates_.end(), rates.begin(), rates.end());
  return before != own_rates_.end() && now != rates.end();
}

bool LrScheduler::program_sets_rates(const torch::optim::Optimizer& optimizer) const {
  return program_sets_rates_ ||
         (is_on() && !own_rates_.empty() && were_changed(optimizer, /*updates=*/0));
}

LrScheduler::ScopedRates LrScheduler::apply(torch::optim::Optimizer& optimizer, int64_t updates) {
  if (!is_on()) return {optimizer, {}};
  if (were_changed(optimizer, updates)) {
    program_sets_rates_ = true;
    env::print_warning("the program sets its own learning rate, so the scheduler in " +
                       config_->name + " stops after " + std::to_string(updates) + " updates");
    return {optimizer, {}};
  }
  own_rates_ = rates_of(optimizer);
  const config::Schedule schedule(*config_->scheduler, own_rates_);
  for (size_t i = 0; i < own_rates_.size(); ++i) {
    const config::Schedule::Setting setting = schedule.at(updates, i);
    torch::optim::OptimizerOptions& options = optimizer.param_groups()[i].options();
    options.set_lr(setting.rate);
    optim::set_betas(options, setting.beta1, setting.beta2);
  }
  return {optimizer, own_rates_};
}

double LrScheduler::rate(const torch::optim::Optimizer& optimizer, int64_t updates,
                         size_t group) const {
  const std::vector<double> rates = rates_of(optimizer);
  if (!is_on() || were_changed(optimizer, updates)) return rates[group];
  return config::Schedule(*config_->scheduler, rates).at(updates, group).rate;
}

}  // namespace mezzo::detail::session
