#pragma once

#include <torch/optim/optimizer.h>

#include <optional>
#include <vector>

#include "config/config.h"
#include "config/schedule.h"

namespace mezzo::detail {

/// Writes the config's schedule into an optimizer, until the program sets a rate itself.
class RateKeeper {
 public:
  explicit RateKeeper(const config::Config& config) : config_(&config) {}

  bool is_on() const { return config_->scheduler != nullptr && !program_sets_rates_; }

  /// Sets the rates for the update that follows `updates` applied ones.
  void apply(torch::optim::Optimizer& optimizer, int64_t updates);

  const std::vector<double>& base_rates() const { return base_rates_; }
  bool program_sets_rates() const { return program_sets_rates_; }
  void restore(std::vector<double> base_rates, bool program_sets_rates);

 private:
  bool program_changed_a_rate(const torch::optim::Optimizer& optimizer) const;

  const config::Config* config_;
  std::optional<config::Schedule> schedule_;
  std::vector<double> base_rates_;
  std::vector<double> written_;
  bool program_sets_rates_ = false;
};

}  // namespace mezzo::detail
