#include "support/settings.h"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "mezzo/error.h"

namespace mezzo {
namespace detail {
namespace {

std::string name_of(Precision precision) {
  if (precision == Precision::fp32) return "fp32";
  return precision == Precision::fp16 ? "fp16" : "bf16";
}

bool is_native(Precision precision, const Processor& processor) {
  if (precision == Precision::fp32) return true;
  return precision == Precision::fp16 ? processor.has_fp16 : processor.has_bf16;
}

Precision parse(std::string_view request) {
  for (const Precision precision : {Precision::fp32, Precision::fp16, Precision::bf16}) {
    if (request == name_of(precision)) return precision;
  }
  throw Error("MEZZO_PRECISION is '" + std::string(request) +
              "'; the valid values are auto, fp32, fp16 and bf16");
}

Settings choose_automatically(const Hardware& hardware, const Processor& processor) {
  Settings chosen;
  chosen.can_change = true;
  if (processor.has_bf16) {
    chosen.precision = Precision::bf16;
  } else if (hardware.gpu) {
    chosen.precision = Precision::fp16;
  }
  chosen.lowers_on_cpu = is_native(chosen.precision, hardware.cpu);
  chosen.announcement = "mezzo: precision " + name_of(chosen.precision) + " (auto, for " +
                        processor.name + (chosen.is_fp32() ? ", which has no bf16 unit)" : ")");
  if (!chosen.lowers_on_cpu) chosen.announcement += "; work on the CPU stays fp32";
  return chosen;
}

std::string announcement_of(Precision precision, const char* reason, const Processor& processor) {
  std::string line = "mezzo: precision " + name_of(precision) + " (" + reason + ")";
  if (is_native(precision, processor)) return line;
  return line + "; warning: " + processor.name + " only emulates it, so expect a slower run";
}

const Processor& main_processor(const Hardware& hardware) {
  return hardware.gpu ? *hardware.gpu : hardware.cpu;
}

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

struct ProcessSettings {
  ProcessSettings() : chosen(choose_settings(variable("MEZZO_PRECISION"), detect_hardware())) {
    chosen.evaluates_in_fp32 = asks_for_fp32_evaluation(variable("MEZZO_EVAL_PRECISION"));
  }

  /// Prints the first line, and later ones only for a change.
  void announce(bool changed) {
    if (std::exchange(announced, true) && !changed) return;
    std::fprintf(stderr, "%s%s\n", chosen.announcement.c_str(),
                 chosen.evaluates_in_fp32 && !chosen.is_fp32() ? "; evaluation in fp32" : "");
  }

  std::mutex mutex;
  Settings chosen;
  bool announced = false;
};

ProcessSettings& process_settings() {
  static auto* instance = new ProcessSettings;
  return *instance;
}

}  // namespace

Settings choose_settings(std::string_view request, const Hardware& hardware) {
  const Processor& processor = main_processor(hardware);
  if (request.empty() || request == "auto") return choose_automatically(hardware, processor);
  Settings chosen;
  chosen.precision = parse(request);
  chosen.announcement = announcement_of(chosen.precision, "MEZZO_PRECISION", processor);
  return chosen;
}

bool asks_for_fp32_evaluation(std::string_view request) {
  if (request.empty() || request == "auto" || request == "fp32") return request == "fp32";
  throw Error("MEZZO_EVAL_PRECISION is '" + std::string(request) +
              "'; the valid values are auto (as in training) and fp32");
}

Settings& settings() {
  static Settings& instance = []() -> Settings& {
    ProcessSettings& process = process_settings();
    const std::lock_guard lock(process.mutex);
    process.announce(/*changed=*/false);
    return process.chosen;
  }();
  return instance;
}

bool fix_precision_as(Precision programs_own) {
  ProcessSettings& process = process_settings();
  const std::lock_guard lock(process.mutex);
  Settings& chosen = process.chosen;
  if (!std::exchange(chosen.can_change, false)) return false;
  const bool changed = std::exchange(chosen.precision, programs_own) != programs_own;
  const Hardware hardware = detect_hardware();
  chosen.lowers_on_cpu = !hardware.gpu || is_native(programs_own, hardware.cpu);
  chosen.announcement =
      announcement_of(programs_own, "auto, the program's own type", main_processor(hardware));
  process.announce(changed);
  return changed;
}

void fix_precision(bool has_weights_on_cpu) {
  ProcessSettings& process = process_settings();
  const std::lock_guard lock(process.mutex);
  Settings& chosen = process.chosen;
  chosen.can_change = false;
  if (!has_weights_on_cpu || std::exchange(chosen.lowers_on_cpu, true)) return;
  chosen.announcement = announcement_of(chosen.precision, "auto, with 16-bit weights on the CPU",
                                        detect_hardware().cpu);
  process.announce(/*changed=*/true);
}

}  // namespace detail

Precision precision() { return detail::settings().precision; }

}  // namespace mezzo
