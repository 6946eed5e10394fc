#include <algorithm>
#include <vector>

#include "mezzo/weights.h"
#include "support/backends.h"
#include "support/model_registry.h"
#include "support/settings.h"
#include "weights/masters.h"
#include "weights/program_type.h"
#include "weights/statistics.h"

namespace mezzo {
namespace {

// LibTorch's norms take 16-bit input beside fp32 statistics only if their weights are fp32 too.
void collect_lowerable(const torch::nn::Module& module, std::vector<at::Tensor>& parameters) {
  if (!detail::keeps_statistics(module)) {
    const std::vector<at::Tensor> own = module.parameters(/*recurse=*/false);
    parameters.insert(parameters.end(), own.begin(), own.end());
  }
  for (const auto& child : module.children()) collect_lowerable(*child, parameters);
}

}  // namespace

void lower_weights(detail::ModelRef model) {
  if (model.module == nullptr) return;
  std::vector<at::Tensor> parameters;
  collect_lowerable(*model.module, parameters);
  // A type that the program names later would no longer match this model.
  detail::fix_precision(
      std::any_of(parameters.begin(), parameters.end(),
                  [](const at::Tensor& parameter) { return parameter.is_cpu(); }));
  if (detail::settings().is_fp32()) return;
  detail::model_registry().add(*model.module);
  detail::masters().lower(parameters, detail::settings().low_type());
  detail::guard_statistics(*model.module);
}

void lower_weights(detail::ModelRef model, c10::ScalarType type, bool non_blocking) {
  if (detail::is_16_bit(type)) {
    detail::follow_program_type(type);
    lower_weights(model);
  } else if (model.module != nullptr) {
    model.module->to(type, non_blocking);
  }
}

void lower_weights(detail::ModelRef model, c10::Device device, c10::ScalarType type,
                   bool non_blocking) {
  // The host is about to read what is copied to it.
  if (model.module != nullptr) model.module->to(device, non_blocking && !device.is_cpu());
  lower_weights(model, type, non_blocking);
}

}  // namespace mezzo
