#include "env/context.h"

#include <cstdio>

#include "env/environment.h"
#include "env/hardware.h"

namespace mezzo::detail::env {

Context::Context(Origin origin)
    : root_(std::move(origin.root)),
      parts_(root_ ? root_->parts_ : std::move(origin.parts)),
      settings_(std::move(origin.settings)),
      is_announced_(settings_.has_value()) {
  if (settings_) config_.get([&] { return std::move(origin.config); });
}

const config::Config* Context::config() {
  const std::optional<config::Config>& read =
      config_.get([&] { return config_from_environment(job); });
  return read ? &*read : nullptr;
}

Settings& Context::chosen_settings() {
  if (!settings_) settings_ = choose_settings_here(config());
  return *settings_;
}

void Context::choose_and_announce() {
  const std::lock_guard lock(mutex_);
  if (!is_announced_) announce();
}

void Context::announce() {
  const Settings& chosen = chosen_settings();
  if (job.is_main_rank()) {
    std::fprintf(stderr, "%s%s\n", chosen.announcement.c_str(),
                 chosen.evaluates_in_fp32 && !chosen.is_fp32() ? "; evaluation in fp32" : "");
  }
  is_announced_ = true;
}

void Context::offer_settings(const Settings& of_engine) {
  const std::lock_guard lock(mutex_);
  if (settings_) return;
  settings_ = of_engine;
  settings_->has_config = !config_variable().empty();
  is_announced_ = true;
}

bool Context::fix_precision_as(c10::ScalarType programs_own) {
  const std::lock_guard lock(mutex_);
  Settings& chosen = chosen_settings();
  if (!chosen.can_change) return false;
  const Precision before = chosen.precision;
  chosen.take_type(programs_own, detect_hardware());
  if (!is_announced_ || chosen.precision != before) announce();
  return chosen.precision != before;
}

void Context::fix_precision(bool has_weights_on_cpu) {
  const std::lock_guard lock(mutex_);
  Settings& chosen = chosen_settings();
  chosen.can_change = false;
  if (!has_weights_on_cpu || chosen.lowers_on_cpu) return;
  chosen.lower_on_cpu(detect_hardware());
  announce();
}

}  // namespace mezzo::detail::env
