#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <memory>
#include <string>
#include <string_view>

#include "config/config.h"
#include "env/hardware.h"
#include "env/job.h"
#include "env/stopwatch.h"
#include "mezzo/precision.h"

namespace mezzo::detail::env {

std::string name_of(Precision precision);
bool is_native(Precision precision, const Processor& processor);

struct Settings {
  Precision precision = Precision::fp32;
  /// False when `auto` chose a type for the GPU that the CPU would have to emulate.
  bool lowers_on_cpu = true;
  /// Under `auto`, until the program names a 16-bit type or lowers its weights.
  bool can_change = false;
  /// MEZZO_EVAL_PRECISION: regions that are opened with gradients off run in fp32.
  bool evaluates_in_fp32 = false;
  /// MEZZO_LOWER=all: every product is lowered, and no harm is looked for.
  bool lowers_all = false;
  int gpu_multiprocessors = 0;
  bool has_config = false;
  /// Null unless the config asks for wall_clock_breakdown.
  std::shared_ptr<Stopwatch> stopwatch;
  std::string announcement;

  bool is_fp32() const { return precision == Precision::fp32; }
  /// Whether every call is LibTorch's own.
  bool is_plain() const { return is_fp32() && !has_config && !is_distributed(); }
  bool scales_loss() const { return precision == Precision::fp16; }
  bool lowers_on(c10::Device device) const {
    return device.is_cuda() || (device.is_cpu() && lowers_on_cpu);
  }
  c10::ScalarType low_type() const {
    return precision == Precision::fp16 ? c10::kHalf : c10::kBFloat16;
  }

  /// Ends what `auto` left open, with the program's own 16-bit type.
  void take_type(c10::ScalarType programs_own, const Hardware& hardware);
  /// 16-bit weights on the CPU need regions to lower there, whatever it costs.
  void lower_on_cpu(const Hardware& hardware);
  void announce() const;
};

/// `request` is the value of MEZZO_PRECISION, empty if it is unset. `config` may be null.
Settings choose_settings(std::string_view request, const Hardware& hardware,
                         const config::Config* config = nullptr);

/// `request` is the value of MEZZO_EVAL_PRECISION, empty if it is unset.
bool asks_for_fp32_evaluation(std::string_view request);

/// `request` is the value of MEZZO_LOWER, empty if it is unset.
bool asks_to_lower_all(std::string_view request);

/// From this process's variables and hardware.
Settings choose_settings_here(const config::Config* config);

/// Those of the engine whose call this thread is in, or else the process's, which are chosen and
/// announced on first use.
Settings& settings();

/// Makes settings() return `chosen` on this thread.
class SettingsScope {
 public:
  explicit SettingsScope(Settings& chosen);
  SettingsScope(const SettingsScope&) = delete;
  SettingsScope& operator=(const SettingsScope&) = delete;
  ~SettingsScope();

  /// For a scope whose class cannot hold one of these. Null stands for the process's.
  static Settings* exchange(Settings* chosen);

 private:
  Settings* outer_;
};

/// Makes an engine's settings the process's too, unless those have been chosen. Regions outside the
/// engine's calls, and on other threads, then agree with its loss scale.
void offer_process_settings(const Settings& chosen);

/// Ends what `auto` left open, with the program's own type. Returns whether the precision changed.
bool fix_precision_as(c10::ScalarType programs_own);

/// The same with the type chosen so far.
void fix_precision(bool has_weights_on_cpu);

}  // namespace mezzo::detail::env
