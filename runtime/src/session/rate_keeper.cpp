#include "session/rate_keeper.h"

#include <algorithm>
#include <utility>

#include "optim/from_config.h"
#include "support/environment.h"

namespace mezzo::detail {

// An optimizer that was rebuilt is back at its base rate, which is no change of mind.
bool RateKeeper::program_changed_a_rate(const torch::optim::Optimizer& optimizer) const {
  const auto& groups = optimizer.param_groups();
  for (size_t i = 0; i < std::min(groups.size(), written_.size()); ++i) {
    const double rate = groups[i].options().get_lr();
    if (rate != written_[i] && rate != base_rates_[i]) return true;
  }
  return false;
}

void RateKeeper::apply(torch::optim::Optimizer& optimizer, int64_t updates) {
  if (!is_on()) return;
  if (program_changed_a_rate(optimizer)) {
    program_sets_rates_ = true;
    print_warning("the program sets its own learning rate, so the scheduler in " + config_->name +
                  " stops after " + std::to_string(updates) + " updates");
    return;
  }
  auto& groups = optimizer.param_groups();
  if (!schedule_ || base_rates_.size() != groups.size()) {
    base_rates_.resize(std::min(base_rates_.size(), groups.size()));
    while (base_rates_.size() < groups.size()) {
      base_rates_.push_back(groups[base_rates_.size()].options().get_lr());
    }
    schedule_.emplace(*config_->scheduler, base_rates_);
  }
  written_.clear();
  for (size_t i = 0; i < groups.size(); ++i) {
    const config::Schedule::Setting setting = schedule_->at(updates, i);
    groups[i].options().set_lr(setting.rate);
    set_betas(groups[i].options(), setting.beta1, setting.beta2);
    written_.push_back(groups[i].options().get_lr());
  }
}

void RateKeeper::restore(std::vector<double> base_rates, bool program_sets_rates) {
  base_rates_ = std::move(base_rates);
  program_sets_rates_ = program_sets_rates;
  schedule_.reset();
  written_.clear();
}

}  // namespace mezzo::detail
