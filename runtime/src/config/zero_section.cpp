#include "config/sections.h"

namespace mezzo::config {
namespace {

struct OffloadKeys {
  const char* section;
  const char* old_switch;
  int lowest_stage;
};

bool offloads(Document& document, const OffloadKeys& keys, int stage) {
  const std::string section = std::string("zero_optimization.") + keys.section;
  const std::string old_path = std::string("zero_optimization.") + keys.old_switch;
  const Value* old_switch = document.find(old_path);
  if (old_switch != nullptr && !document.is_absent(section)) {
    document.fault(old_path, "is the old form of " + in_quotes(keys.section) + "; keep only that");
  }
  const Value* device = document.find(section + ".device");
  const bool is_asked =
      old_switch != nullptr ? old_switch->flag : device != nullptr && device->text == "cpu";
  if (is_asked && stage < keys.lowest_stage) {
    document.warn(old_switch != nullptr ? old_path : section + ".device",
                  "has no effect at stage " + std::to_string(stage) + "; it needs stage " +
                      std::to_string(keys.lowest_stage));
    return false;
  }
  return is_asked;
}

}  // namespace

void read_zero(Document& document, Config& config) {
  Zero& zero = config.zero;
  if (const Value* stage = document.find("zero_optimization.stage")) {
    zero.stage = static_cast<int>(stage->number);
  }
  zero.offloads_optimizer = offloads(document, {"offload_optimizer", "cpu_offload", 1}, zero.stage);
  zero.offloads_parameters =
      offloads(document, {"offload_param", "cpu_offload_param", 3}, zero.stage);
}

}  // namespace mezzo::config
