#include <algorithm>
#include <cmath>
#include <limits>

#include "config/sections.h"

namespace mezzo::config {
namespace {

constexpr float highest_dynamic_scale = 0x1p64F;

bool is_section_on(const Document& document, const std::string& section) {
  const Value* enabled = document.find(section + ".enabled");
  return enabled != nullptr && enabled->flag;
}

PrecisionRequest request_of_sections(Document& document) {
  const bool fp16 = is_section_on(document, "fp16");
  const bool bf16 = is_section_on(document, "bf16");
  if (fp16 && bf16) document.fault("bf16.enabled", "fp16 is enabled too; turn one of them off");
  if (fp16) return PrecisionRequest::fp16;
  if (bf16) return PrecisionRequest::bf16;
  const bool may_use_bf16 = document.is_auto("bf16.enabled");
  if (document.is_auto("fp16.enabled")) {
    return may_use_bf16 ? PrecisionRequest::automatic : PrecisionRequest::fp16_if_native;
  }
  return may_use_bf16 ? PrecisionRequest::bf16_if_native : PrecisionRequest::fp32;
}

PrecisionRequest request_of_dtype(const std::string& dtype) {
  if (dtype == "fp16") return PrecisionRequest::fp16;
  return dtype == "bf16" ? PrecisionRequest::bf16 : PrecisionRequest::fp32;
}

bool is_sixteen_bit(PrecisionRequest request) {
  return request == PrecisionRequest::fp16 || request == PrecisionRequest::bf16;
}

PrecisionRequest request_of_autocast(Document& document, PrecisionRequest of_sections) {
  const Value* dtype = document.find("torch_autocast.dtype");
  if (dtype == nullptr) {
    return is_sixteen_bit(of_sections) ? of_sections : PrecisionRequest::device_default;
  }
  const PrecisionRequest request = request_of_dtype(dtype->text);
  if (is_sixteen_bit(of_sections) && request != of_sections) {
    document.warn(of_sections == PrecisionRequest::fp16 ? "fp16.enabled" : "bf16.enabled",
                  "has no effect: torch_autocast runs the model in " + dtype->text);
  }
  return request;
}

kernels::LossScalePolicy policy_of_fp16_keys(Document& document) {
  const double fixed_scale = document.number("fp16.loss_scale", 0);
  if (fixed_scale > 0) {
    if (fixed_scale < std::numeric_limits<float>::min()) {
      document.fault("fp16.loss_scale", "is too small for a float; 0 selects a dynamic scale");
    }
    return kernels::LossScalePolicy::fixed(static_cast<float>(fixed_scale));
  }
  const auto count = [&](const char* path, int fallback) {
    return static_cast<int32_t>(document.integer(path, fallback));
  };
  kernels::LossScalePolicy policy;
  policy.initial_scale = std::ldexp(1.0F, count("fp16.initial_scale_power", 16));
  policy.min_scale = static_cast<float>(document.number("fp16.min_loss_scale", 1));
  policy.max_scale = std::max(highest_dynamic_scale, policy.initial_scale);
  policy.growth_interval = count("fp16.loss_scale_window", 1000);
  policy.hysteresis = std::max(1, count("fp16.hysteresis", 2));
  policy.consecutive_hysteresis = document.flag("fp16.consecutive_hysteresis", false);
  if (policy.min_scale > policy.initial_scale) {
    document.fault("fp16.min_loss_scale", "is above the initial scale, " +
                                              show(policy.initial_scale) +
                                              "; lower it, or raise initial_scale_power");
  }
  return policy;
}

/// torch.amp.GradScaler's defaults.
kernels::LossScalePolicy policy_of_autocast(Document& document) {
  for (const char* path :
       {"fp16.loss_scale", "fp16.initial_scale_power", "fp16.loss_scale_window", "fp16.hysteresis",
        "fp16.consecutive_hysteresis", "fp16.min_loss_scale"}) {
    if (document.find(path) == nullptr) continue;
    document.warn(path, "has no effect: torch_autocast uses GradScaler's settings");
  }
  kernels::LossScalePolicy policy;
  policy.initial_scale = 65536;
  policy.max_scale = highest_dynamic_scale;
  policy.growth_interval = 2000;
  policy.hysteresis = 1;
  policy.delays_growth = false;
  return policy;
}

void check_parameter_type(Document& document, PrecisionRequest of_sections) {
  const std::string path = "data_types.param_dtype";
  const Value* dtype = document.find(path);
  if (dtype == nullptr || request_of_dtype(dtype->text) == of_sections) return;
  if (is_sixteen_bit(of_sections) || of_sections == PrecisionRequest::fp32) {
    document.fault(path,
                   show(*dtype) + R"( disagrees with the "fp16" and "bf16" sections; remove it)");
  } else {
    document.warn(path, R"(has no effect: the hardware decides a precision that is "auto")");
  }
}

}  // namespace

void read_precision(Document& document, Config& config) {
  const PrecisionRequest of_sections = request_of_sections(document);
  check_parameter_type(document, of_sections);
  if (document.flag("torch_autocast.enabled", false)) {
    config.precision = request_of_autocast(document, of_sections);
    config.loss_scale = policy_of_autocast(document);
  } else {
    config.precision = of_sections;
    config.loss_scale = policy_of_fp16_keys(document);
  }
  for (const std::string section : {"fp16", "bf16", "torch_autocast"}) {
    const Value* keys = document.find(section);
    if (config.precision == PrecisionRequest::fp32 && keys != nullptr && !keys->children.empty() &&
        document.is_absent(section + ".enabled")) {
      document.warn(section, R"(has no "enabled": true, so training is in fp32)");
    }
  }
}

}  // namespace mezzo::config
