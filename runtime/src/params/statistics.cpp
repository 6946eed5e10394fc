#include "params/statistics.h"

#include "params/buffer_journal.h"
#include "params/context.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::params {

bool keeps_statistics(const torch::nn::Module& module) {
  return module.named_buffers(/*recurse=*/false).contains("running_mean");
}

std::vector<at::Tensor> lowerable_parameters_of(const torch::nn::Module& model) {
  std::vector<at::Tensor> parameters;
  if (!keeps_statistics(model)) parameters = model.parameters(/*recurse=*/false);
  for (const auto& child : model.children()) {
    for (at::Tensor& each : lowerable_parameters_of(*child)) parameters.push_back(std::move(each));
  }
  return parameters;
}

void guard_statistics(Context& context, const torch::nn::Module& model) {
  for (const auto& child : model.children()) guard_statistics(context, *child);
  if (!keeps_statistics(model)) return;
  const compat::PlainOps plain;
  for (const auto& item : model.named_buffers(/*recurse=*/false)) {
    WrittenBuffer write = context.buffer_journal.buffer_behind(item.value());
    write.is_statistic = item.key() == "running_mean" || item.key() == "running_var";
    if (write.is_statistic || item.key() == "num_batches_tracked")
      context.buffer_journal.guard(write);
  }
}

}  // namespace mezzo::detail::params
