// Whose settings apply: an engine's during its calls, and else the process's.
#include <mutex>
#include <optional>
#include <utility>

#include "env/environment.h"
#include "env/hardware.h"
#include "env/settings.h"

namespace mezzo::detail::env {
namespace {

thread_local Settings* scoped_settings = nullptr;

struct ProcessSettings {
  Settings& get() {
    if (!chosen) chosen = choose_settings_here(process_config());
    return *chosen;
  }

  /// Prints the first line, and later ones only for a change.
  void announce(bool changed) {
    const Settings& current = get();
    if (!std::exchange(announced, true) || changed) current.announce();
  }

  std::mutex mutex;
  std::optional<Settings> chosen;
  bool announced = false;
};

ProcessSettings& process_settings() {
  static auto* instance = new ProcessSettings;
  return *instance;
}

}  // namespace

Settings& settings() {
  if (scoped_settings != nullptr) return *scoped_settings;
  static Settings& instance = []() -> Settings& {
    ProcessSettings& process = process_settings();
    const std::lock_guard lock(process.mutex);
    process.announce(/*changed=*/false);
    return process.get();
  }();
  return instance;
}

Settings* SettingsScope::exchange(Settings* chosen) {
  return std::exchange(scoped_settings, chosen);
}

SettingsScope::SettingsScope(Settings& chosen) : outer_(exchange(&chosen)) {}

SettingsScope::~SettingsScope() { scoped_settings = outer_; }

void offer_process_settings(const Settings& chosen) {
  ProcessSettings& process = process_settings();
  const std::lock_guard lock(process.mutex);
  if (process.chosen) return;
  process.chosen = chosen;
  process.chosen->has_config = !config_variable().empty();
  process.announced = true;
}

bool fix_precision_as(c10::ScalarType programs_own) {
  if (scoped_settings != nullptr) return false;
  ProcessSettings& process = process_settings();
  const std::lock_guard lock(process.mutex);
  Settings& chosen = process.get();
  if (!chosen.can_change) return false;
  const Precision before = chosen.precision;
  chosen.take_type(programs_own, detect_hardware());
  process.announce(/*changed=*/chosen.precision != before);
  return chosen.precision != before;
}

void fix_precision(bool has_weights_on_cpu) {
  ProcessSettings& process = process_settings();
  const std::lock_guard lock(process.mutex);
  Settings& chosen = scoped_settings != nullptr ? *scoped_settings : process.get();
  chosen.can_change = false;
  if (!has_weights_on_cpu || chosen.lowers_on_cpu) return;
  chosen.lower_on_cpu(detect_hardware());
  scoped_settings != nullptr ? chosen.announce() : process.announce(/*changed=*/true);
}

}  // namespace mezzo::detail::env
