#include "support/settings.h"

#include <cstdio>
#include <cstdlib>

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

}  // namespace

Settings choose_settings(std::string_view request, const Hardware& hardware) {
  const Processor& processor = hardware.gpu ? *hardware.gpu : hardware.cpu;
  if (request.empty() || request == "auto") return choose_automatically(hardware, processor);
  Settings chosen;
  chosen.precision = parse(request);
  chosen.announcement = "mezzo: precision " + name_of(chosen.precision) + " (MEZZO_PRECISION)";
  if (!is_native(chosen.precision, processor)) {
    chosen.announcement +=
        "; warning: " + processor.name + " only emulates it, so expect a slower run";
  }
  return chosen;
}

Settings& settings() {
  static Settings instance = [] {
    const char* request = std::getenv("MEZZO_PRECISION");
    Settings chosen = choose_settings(request != nullptr ? request : "", detect_hardware());
    std::fprintf(stderr, "%s\n", chosen.announcement.c_str());
    return chosen;
  }();
  return instance;
}

}  // namespace detail

Precision precision() { return detail::settings().precision; }

}  // namespace mezzo
