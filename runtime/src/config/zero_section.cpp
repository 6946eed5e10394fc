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

void read_size(const Document& document, const std::string& name, int64_t& size) {
  if (const Value* value = document.find("zero_optimization." + name)) {
    size = value->integer.value_or(INT64_MAX);  // Only `inf` has no integer.
  }
}

void read_bucket(Document& document, const std::string& name, int64_t& bucket) {
  int64_t size = bucket;
  read_size(document, name, size);
  if (size > 0) {
    bucket = size;
  } else {
    document.warn("zero_optimization." + name,
                  "a bucket cannot be empty, so it is the default, " + std::to_string(bucket));
  }
}

bool is_turned_off(const Document& document, const std::string& name) {
  const Value* value = document.find("zero_optimization." + name);
  return value != nullptr && !value->flag;
}

std::optional<kernels::Dtype> communication_type(const Document& document) {
  const Value* type = document.find("communication_data_type");
  if (type == nullptr) return std::nullopt;
  if (type->text == "fp16") return kernels::Dtype::fp16;
  return type->text == "bf16" ? kernels::Dtype::bf16 : kernels::Dtype::fp32;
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
  if ((zero.offloads_optimizer && is_turned_off(document, "offload_optimizer.pin_memory")) ||
      (zero.offloads_parameters && is_turned_off(document, "offload_param.pin_memory"))) {
    zero.pins_memory = false;
  }
  read_bucket(document, "reduce_bucket_size", zero.reduce_bucket);
  read_bucket(document, "allgather_bucket_size", zero.gather_bucket);
  read_size(document, "stage3_prefetch_bucket_size", zero.prefetch);
  read_size(document, "stage3_param_persistence_threshold", zero.parameter_persistence);
  read_size(document, "stage3_model_persistence_threshold", zero.model_persistence);
  read_size(document, "stage3_max_live_parameters", zero.max_live);
  read_size(document, "stage3_max_reuse_distance", zero.reuse_distance);
  zero.overlaps = !is_turned_off(document, "overlap_comm");
  zero.communication_type = communication_type(document);
}

}  // namespace mezzo::config
