#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <memory>
#include <string>
#include <string_view>

#include "config/config.h"
#include "env/hardware.h"
#include "env/stopwatch.h"
#include "mezzo/precision.h"

namespace mezzo::detail::env {

std::string name_of(Precision precision);
bool is_native(Precision precision, const Processor& processor);

struct Settings {
  Precision precision = Precision::fp32;
  /// False when `auto` chose a type for the GPU that the CPU would have to emulate.
  bool lowers_on_cpu = true;
  /// True under `auto`, until the program names a 16-bit type or casts its weights to 16 bits.
  bool can_change = false;
  /// MEZZO_EVAL_PRECISION: regions that are opened with gradients off run in fp32.
  bool evaluates_in_fp32 = false;
  /// MEZZO_LOWER=all: every matrix product runs in 16 bits, and no check looks for harm.
  bool lowers_all = false;
  int gpu_multiprocessors = 0;
  bool has_config = false;
  /// Null unless the config asks for wall_clock_breakdown.
  std::shared_ptr<Stopwatch> stopwatch;
  std::string announcement;

  bool is_fp32() const { return precision == Precision::fp32; }
  bool scales_loss() const { return precision == Precision::fp16; }
  bool lowers_on(c10::Device device) const {
    return device.is_cuda() || (device.is_cpu() && lowers_on_cpu);
  }
  c10::ScalarType low_type() const {
    return precision == Precision::fp16 ? c10::kHalf : c10::kBFloat16;
  }

  /// Replaces the choice of `auto` with the program's own 16-bit type, and makes it final.
  void take_type(c10::ScalarType programs_own, const Hardware& hardware);
  /// Lets regions use 16 bits on the CPU even if that is slow, since 16-bit weights there need it.
  void lower_on_cpu(const Hardware& hardware);
};

/// `request` is the value of MEZZO_PRECISION, empty if it is unset. `config` may be null.
Settings choose_settings(std::string_view request, const Hardware& hardware,
                         const config::Config* config = nullptr);

/// `request` is the value of MEZZO_EVAL_PRECISION, empty if it is unset.
bool asks_for_fp32_evaluation(std::string_view request);

/// `request` is the value of MEZZO_LOWER, empty if it is unset.
bool asks_to_lower_all(std::string_view request);

/// Chooses the settings from this process's environment variables and hardware.
Settings choose_settings_here(const config::Config* config);

}  // namespace mezzo::detail::env
