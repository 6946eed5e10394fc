#include <cstdlib>

#include "config/sections.h"

namespace mezzo::config {
namespace {

std::optional<Output> monitor_output(Document& document, const std::string& section) {
  const Value* enabled = document.find(section + ".enabled");
  if (enabled == nullptr || !enabled->flag) return std::nullopt;
  const Value* path = document.find(section + ".output_path");
  const Value* job = document.find(section + ".job_name");
  std::string folder = path != nullptr ? path->text : "";
  if (!folder.empty() && folder.back() != '/') folder += '/';
  if (folder.rfind("~/", 0) == 0) {
    const char* home = std::getenv("HOME");
    if (home != nullptr && *home != '\0') {
      folder.replace(0, 1, home);
    } else {
      document.fault(section + ".output_path", R"(starts with "~", but HOME is not set)");
    }
  }
  folder += job != nullptr ? job->text : "DeepSpeedJobName";
  if (folder.find('\0') != std::string::npos)
    document.fault(section, "its path has a NUL character");
  return Output{folder.empty() ? "." : folder};
}

}  // namespace

void read_logging(Document& document, Config& config) {
  Logging& logging = config.logging;
  if (const Value* steps = document.find("steps_per_print")) {
    logging.steps_per_print = steps->integer.value_or(0);  // Infinity has no integer.
  }
  const Value* breakdown = document.find("wall_clock_breakdown");
  logging.wall_clock_breakdown = breakdown != nullptr && breakdown->flag;
  logging.csv = monitor_output(document, "csv_monitor");
  logging.tensorboard = monitor_output(document, "tensorboard");
}

}  // namespace mezzo::config
