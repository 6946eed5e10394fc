#include <algorithm>
#include <vector>

#include "mezzo/attach.h"
#include "mezzo/weights.h"
#include "support/backends.h"
#include "support/buffer_journal.h"
#include "support/model_registry.h"
#include "support/settings.h"
#include "weights/masters.h"
#include "weights/plain_ops.h"
#include "weights/program_type.h"

namespace mezzo {
namespace {

// LibTorch's norms take 16-bit input beside fp32 statistics only if their weights are fp32 too.
bool keeps_statistics(const torch::nn::Module& module) {
  return module.named_buffers(/*recurse=*/false).contains("running_mean");
}

struct Parts {
  std::vector<at::Tensor> parameters;
  std::vector<const torch::nn::Module*> norms;
};

void collect(const torch::nn::Module& module, Parts& parts) {
  if (keeps_statistics(module)) {
    parts.norms.push_back(&module);
  } else {
    const std::vector<at::Tensor> own = module.parameters(/*recurse=*/false);
    parts.parameters.insert(parts.parameters.end(), own.begin(), own.end());
  }
  for (const auto& child : module.children()) collect(*child, parts);
}

// The model may run with no region, and one overflow would make its statistics infinite for good.
void guard_statistics(const torch::nn::Module& norm) {
  const detail::PlainOps plain;
  for (const auto& item : norm.named_buffers(/*recurse=*/false)) {
    detail::WrittenBuffer write = detail::model_registry().buffer_behind(item.value());
    write.is_statistic = item.key() == "running_mean" || item.key() == "running_var";
    if (write.is_statistic || item.key() == "num_batches_tracked")
      detail::buffer_journal().guard(write);
  }
}

}  // namespace

void lower_weights(detail::ModelRef model) {
  if (model.module == nullptr) return;
  Parts parts;
  collect(*model.module, parts);
  // A type that the program names later would no longer match this model.
  detail::fix_precision(
      std::any_of(parts.parameters.begin(), parts.parameters.end(),
                  [](const at::Tensor& parameter) { return parameter.is_cpu(); }));
  if (detail::settings().is_fp32()) return;
  attach(*model.module);
  detail::masters().lower(parts.parameters, detail::settings().low_type());
  for (const torch::nn::Module* norm : parts.norms) guard_statistics(*norm);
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
