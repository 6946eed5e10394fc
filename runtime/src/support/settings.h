#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <string>
#include <string_view>

#include "mezzo/precision.h"
#include "support/hardware.h"

namespace mezzo::detail {

struct Settings {
  Precision precision = Precision::fp32;
  /// False when `auto` chose a type for the GPU that the CPU would have to emulate.
  bool lowers_on_cpu = true;
  /// Under `auto`, until the program names a 16-bit type or lowers its weights.
  bool can_change = false;
  /// MEZZO_EVAL_PRECISION: regions that are opened with gradients off run in fp32.
  bool evaluates_in_fp32 = false;
  std::string announcement;

  bool is_fp32() const { return precision == Precision::fp32; }
  bool scales_loss() const { return precision == Precision::fp16; }
  bool lowers_on(c10::Device device) const {
    return device.is_cuda() || (device.is_cpu() && lowers_on_cpu);
  }
  c10::ScalarType low_type() const {
    return precision == Precision::fp16 ? c10::kHalf : c10::kBFloat16;
  }
};

/// `request` is the value of MEZZO_PRECISION, empty if it is unset.
Settings choose_settings(std::string_view request, const Hardware& hardware);

/// `request` is the value of MEZZO_EVAL_PRECISION, empty if it is unset.
bool asks_for_fp32_evaluation(std::string_view request);

/// The process's settings, chosen and announced on first use.
Settings& settings();

/// Ends what `auto` left open, with the program's own type. Returns whether the precision changed.
bool fix_precision_as(Precision programs_own);

/// The same with the type chosen so far. Weights on the CPU need it to lower there too.
void fix_precision(bool has_weights_on_cpu);

}  // namespace mezzo::detail
