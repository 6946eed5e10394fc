
#include "env/settings.h"

#include "env/environment.h"
#include "mezzo/error.h"

namespace mezzo::detail::env {

std::string name_of(Precision precision) {
  if (precision == Precision::fp32) return "fp32";
  return precision == Precision::fp16 ? "fp16" : "bf16";
}

bool is_native(Precision precision, const Processor& processor) {
  if (precision == Precision::fp32) return true;
  return precision == Precision::fp16 ? processor.has_fp16 : processor.has_bf16;
}

namespace {

Precision parse_precision(std::string_view request) {
  for (const Precision precision : {Precision::fp32, Precision::fp16, Precision::bf16}) {
    if (request == name_of(precision)) return precision;
  }
  throw Error("MEZZO_PRECISION is '" + std::string(request) +
              "'; the valid values are auto, fp32, fp16 and bf16");
}

const Processor& main_processor(const Hardware& hardware) {
  return hardware.gpu ? *hardware.gpu : hardware.cpu;
}

std::string announcement_of(Precision precision, const std::string& reason,
                            const Processor& processor) {
  std::string line = "mezzo: precision " + name_of(precision) + " (" + reason + ")";
  if (is_native(precision, processor)) return line;
  return line + "; warning: " + processor.name + " only emulates it, so expect a slower run";
}

Settings as_asked(Precision precision, const std::string& reason, const Hardware& hardware) {
  Settings chosen;
  chosen.precision = precision;
  chosen.announcement = announcement_of(precision, reason, main_processor(hardware));
  return chosen;
}

/// Chooses `wanted` if the main processor supports it natively, and fp32 otherwise.
Settings if_native(Precision wanted, const Hardware& hardware) {
  const Processor& processor = main_processor(hardware);
  Settings chosen;
  if (is_native(wanted, processor)) chosen.precision = wanted;
  chosen.lowers_on_cpu = is_native(chosen.precision, hardware.cpu);
  chosen.announcement = "mezzo: precision " + name_of(chosen.precision) + " (auto, for " +
                        processor.name +
                        (chosen.is_fp32() ? ", which has no " + name_of(wanted) + " unit)" : ")");
  if (!chosen.lowers_on_cpu) chosen.announcement += "; work on the CPU stays fp32";
  return chosen;
}

Settings choose_automatically(const Hardware& hardware) {
  const bool is_older_gpu = hardware.gpu && !hardware.gpu->has_bf16;
  Settings chosen = if_native(is_older_gpu ? Precision::fp16 : Precision::bf16, hardware);
  chosen.can_change = true;
  return chosen;
}

Settings as_configured(const config::Config& config, const Hardware& hardware) {
  using Request = config::PrecisionRequest;
  switch (config.precision) {
    case Request::fp32:
      return as_asked(Precision::fp32, config.name + " enables neither fp16 nor bf16", hardware);
    case Request::fp16:
      return as_asked(Precision::fp16, config.name, hardware);
    case Request::bf16:
      return as_asked(Precision::bf16, config.name, hardware);
    case Request::device_default:
      return as_asked(hardware.gpu ? Precision::fp16 : Precision::bf16, config.name, hardware);
    case Request::fp16_if_native:
      return if_native(Precision::fp16, hardware);
    case Request::bf16_if_native:
      return if_native(Precision::bf16, hardware);
    case Request::automatic:
      break;
  }
  return choose_automatically(hardware);
}

}  // namespace

void Settings::take_type(c10::ScalarType programs_own, const Hardware& hardware) {
  can_change = false;
  precision = programs_own == c10::kHalf ? Precision::fp16 : Precision::bf16;
  lowers_on_cpu = !hardware.gpu || is_native(precision, hardware.cpu);
  announcement =
      announcement_of(precision, "auto, the program's own type", main_processor(hardware));
}

void Settings::lower_on_cpu(const Hardware& hardware) {
  lowers_on_cpu = true;
  announcement = announcement_of(precision, "auto, with 16-bit weights on the CPU", hardware.cpu);
}

Settings choose_settings(std::string_view request, const Hardware& hardware,
                         const config::Config* config) {
  Settings chosen;
  if (!request.empty() && request != "auto") {
    chosen = as_asked(parse_precision(request), "MEZZO_PRECISION", hardware);
  } else {
    chosen = config != nullptr ? as_configured(*config, hardware) : choose_automatically(hardware);
  }
  if (hardware.gpu) chosen.gpu_multiprocessors = hardware.gpu->multiprocessors;
  if (config == nullptr) return chosen;
  chosen.has_config = true;
  if (config->logging.wall_clock_breakdown) chosen.stopwatch = std::make_shared<Stopwatch>();
  return chosen;
}

bool asks_for_fp32_evaluation(std::string_view request) {
  if (request.empty() || request == "auto" || request == "fp32") return request == "fp32";
  throw Error("MEZZO_EVAL_PRECISION is '" + std::string(request) +
              "'; the valid values are auto (as in training) and fp32");
}

bool asks_to_lower_all(std::string_view request) {
  if (request.empty() || request == "auto" || request == "all") return request == "all";
  throw Error("MEZZO_LOWER is '" + std::string(request) +
              "'; the valid values are auto (where 16 bits pay and do no harm) and all");
}

Settings choose_settings_here(const config::Config* config) {
  Settings chosen = choose_settings(variable("MEZZO_PRECISION"), detect_hardware(), config);
  chosen.evaluates_in_fp32 = asks_for_fp32_evaluation(variable("MEZZO_EVAL_PRECISION"));
  chosen.lowers_all = asks_to_lower_all(variable("MEZZO_LOWER"));
  return chosen;
}

}  // namespace mezzo::detail::env
