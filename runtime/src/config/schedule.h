// DeepSpeed's five learning-rate schedules, as functions of the number of updates applied.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace mezzo::config {

/// A number for all parameter groups, or a list with one for each.
struct PerGroup {
  std::vector<double> values;
  bool is_list = false;
  std::string source;  ///< `FILE:LINE: key`, for messages.

  double operator[](size_t group) const { return values[is_list ? group : 0]; }
};

struct Ramp {
  int64_t steps = 1000;  ///< Fewer than 2 count as 2.
  bool linear = false;   ///< Else logarithmic.
  bool is_on = true;     ///< If not, the first update has the peak rate.
};

/// WarmupLR, or with `total_steps` WarmupDecayLR.
struct Warmup {
  Ramp ramp;
  PerGroup min_rate;
  std::optional<PerGroup> max_rate;  ///< The optimizer's if unset.
  std::optional<int64_t> total_steps;
};

struct WarmupCosine {
  Ramp ramp;
  std::optional<int64_t> total_steps;  ///< No decay if unset.
  double warmup_min_ratio = 0;
  double cosine_min_ratio = 1e-4;
};

struct OneCycle {
  struct Half {
    double steps = 2000;
    int64_t stairs = 0;
  };
  struct Momentum {
    PerGroup min;
    PerGroup max;
    double decay_rate = 0;
  };

  PerGroup min_rate;
  PerGroup max_rate;
  Half up;
  Half down;
  double decay_steps = 0;
  double decay_rate = 0;
  std::optional<Momentum> momentum;
};

struct RangeTest {
  PerGroup min_rate;
  double steps = 2000;
  double step_rate = 1;
  bool staircase = false;
};

/// The file's `scheduler` section.
struct Scheduler {
  std::variant<Warmup, WarmupCosine, OneCycle, RangeTest> shape;
  int64_t last_batch_iteration = -1;
};

class Schedule {
 public:
  struct Setting {
    double rate = 0;
    /// Set by OneCycle only. An optimizer that has no betas ignores them.
    std::optional<double> beta1, beta2;
  };

  /// `base_rates` has the optimizer's rate for each parameter group. Throws mezzo::Error if a list
  /// in the file has another length.
  Schedule(const Scheduler& scheduler, std::vector<double> base_rates);

  /// What the next update uses. Skipped updates do not count as applied.
  Setting at(int64_t updates_applied, size_t group) const;

 private:
  Scheduler scheduler_;
  std::vector<double> base_rates_;
};

}  // namespace mezzo::config
