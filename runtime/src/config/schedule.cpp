#include "config/schedule.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "mezzo/error.h"

namespace mezzo::config {
namespace {

/// Where a schedule stands. `step` is DeepSpeed's `last_batch_iteration`: -1 for the first update.
struct Position {
  double step;
  size_t group;
  double base_rate;
};

double between(double from, double to, double fraction) { return from + (to - from) * fraction; }

double length_of(const Ramp& ramp) {
  return ramp.is_on ? static_cast<double>(std::max<int64_t>(2, ramp.steps)) : 0;
}

bool is_rising(const Ramp& ramp, double step) { return ramp.is_on && step < length_of(ramp); }

double height_of(const Ramp& ramp, double step) {
  if (step < 0) return 0;
  return ramp.linear ? step / length_of(ramp) : std::log(step + 1) / std::log(length_of(ramp));
}

double steps_after(const Ramp& ramp, int64_t total_steps) {
  return std::max(1.0, static_cast<double>(total_steps) - length_of(ramp));
}

Schedule::Setting only_rate(double rate) { return {rate, std::nullopt, std::nullopt}; }

Schedule::Setting setting_of(const Warmup& shape, const Position& at) {
  double height = 1;
  if (is_rising(shape.ramp, at.step)) {
    height = height_of(shape.ramp, at.step);
  } else if (shape.total_steps) {
    const double left = static_cast<double>(*shape.total_steps) - at.step;
    height = std::clamp(left / steps_after(shape.ramp, *shape.total_steps), 0.0, 1.0);
  }
  const double max_rate = shape.max_rate ? (*shape.max_rate)[at.group] : at.base_rate;
  return only_rate(between(shape.min_rate[at.group], max_rate, height));
}

Schedule::Setting setting_of(const WarmupCosine& shape, const Position& at) {
  constexpr double pi = 3.14159265358979323846;
  if (is_rising(shape.ramp, at.step)) {
    if (at.step < 0) return only_rate(0);
    return only_rate(at.base_rate *
                     between(shape.warmup_min_ratio, 1, height_of(shape.ramp, at.step)));
  }
  if (!shape.total_steps) return only_rate(at.base_rate);
  const double done = at.step - length_of(shape.ramp) + 1;
  const double progress = std::min(1.0, done / steps_after(shape.ramp, *shape.total_steps));
  return only_rate(at.base_rate *
                   between(shape.cosine_min_ratio, 1, (1 + std::cos(pi * progress)) / 2));
}

/// Multiplies before it divides, so that rounding cannot drop a whole stair.
double height_of(const OneCycle::Half& half, double steps_from_bottom) {
  if (half.stairs == 0) return steps_from_bottom / half.steps;
  const auto stairs = static_cast<double>(half.stairs);
  return std::floor(steps_from_bottom * stairs / half.steps) / stairs;
}

Schedule::Setting setting_of(const OneCycle& shape, const Position& at) {
  const double step = at.step + 1;
  const double length = shape.up.steps + shape.down.steps;
  double height = 0;
  double decay = 0;
  if (step < length) {
    height =
        step <= shape.up.steps ? height_of(shape.up, step) : height_of(shape.down, length - step);
  } else if (shape.decay_steps > 0) {
    // Infinity times a decay rate of 0 would not be a number.
    decay = std::fmin((step - length) / shape.decay_steps, std::numeric_limits<float>::max());
  }
  const double rate = between(shape.min_rate[at.group], shape.max_rate[at.group], height);
  Schedule::Setting setting = only_rate(rate / (1 + shape.decay_rate * decay));
  if (const auto& momentum = shape.momentum) {
    setting.beta1 = between(momentum->max[at.group], momentum->min[at.group], height) *
                    (1 + momentum->decay_rate * decay);
    setting.beta2 = 0.99;
  }
  return setting;
}

Schedule::Setting setting_of(const RangeTest& shape, const Position& at) {
  const double intervals = (at.step + 1) / shape.steps;
  const double growth = shape.step_rate * (shape.staircase ? std::floor(intervals) : intervals);
  return only_rate(shape.min_rate[at.group] * (1 + growth));
}

std::vector<const PerGroup*> lists_of(const Warmup& shape) {
  if (shape.max_rate) return {&shape.min_rate, &*shape.max_rate};
  return {&shape.min_rate};
}

std::vector<const PerGroup*> lists_of(const WarmupCosine&) { return {}; }

std::vector<const PerGroup*> lists_of(const OneCycle& shape) {
  if (!shape.momentum) return {&shape.min_rate, &shape.max_rate};
  return {&shape.min_rate, &shape.max_rate, &shape.momentum->min, &shape.momentum->max};
}

std::vector<const PerGroup*> lists_of(const RangeTest& shape) { return {&shape.min_rate}; }

}  // namespace

Schedule::Schedule(const Scheduler& scheduler, std::vector<double> base_rates)
    : scheduler_(scheduler), base_rates_(std::move(base_rates)) {
  const auto lists = std::visit([](const auto& shape) { return lists_of(shape); }, scheduler.shape);
  for (const PerGroup* list : lists) {
    if (!list->is_list || list->values.size() == base_rates_.size()) continue;
    throw Error(list->source + ": the list's length is " + std::to_string(list->values.size()) +
                ", but the number of parameter groups is " + std::to_string(base_rates_.size()) +
                "; give one number for each group, or one for all");
  }
}

Schedule::Setting Schedule::at(int64_t updates_applied, size_t group) const {
  const Position position{static_cast<double>(scheduler_.last_batch_iteration + updates_applied),
                          group, base_rates_.at(group)};
  return std::visit([&](const auto& shape) { return setting_of(shape, position); },
                    scheduler_.shape);
}

}  // namespace mezzo::config
