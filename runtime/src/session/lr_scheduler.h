#pragma once

#include <torch/optim/optimizer.h>

#include <vector>

#include "config/config.h"

namespace mezzo::detail::session {

/// Gives each update the rates of the config's schedule, until the program sets a rate itself.
///
/// Between updates the optimizer holds the program's own rates. Otherwise the program's scheduler,
/// a saved file or a second engine would mistake a warm-up rate for the peak.
class LrScheduler {
 public:
  /// An optimizer has the scheduled rates while this lives.
  class ScopedRates {
   public:
    ScopedRates(torch::optim::Optimizer& optimizer, std::vector<double> own_rates);
    ScopedRates(const ScopedRates&) = delete;
    ScopedRates& operator=(const ScopedRates&) = delete;
    ~ScopedRates();

   private:
    torch::optim::Optimizer& optimizer_;
    std::vector<double> own_rates_;
  };

  explicit LrScheduler(const config::Config& config, bool program_sets_rates = false)
      : config_(&config), program_sets_rates_(program_sets_rates) {}

  bool is_on() const { return config_->scheduler != nullptr && !program_sets_rates_; }
  /// Also true if the program has changed a rate since the last update.
  bool program_sets_rates(const torch::optim::Optimizer& optimizer) const;

  /// These two are for the update that follows `updates` applied ones.
  [[nodiscard]] ScopedRates apply(torch::optim::Optimizer& optimizer, int64_t updates);
  double rate(const torch::optim::Optimizer& optimizer, int64_t updates, size_t group) const;

 private:
  bool were_changed(const torch::optim::Optimizer& optimizer, int64_t updates) const;

  const config::Config* config_;
  bool program_sets_rates_;
  /// The program's own rates at the last update.
  std::vector<double> own_rates_;
};

}  // namespace mezzo::detail::session
