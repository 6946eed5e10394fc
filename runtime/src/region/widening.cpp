#include "region/widening.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/embedding_backward.h>
#include <torch/csrc/autograd/custom_function.h>

namespace mezzo::detail {
namespace {

using torch::autograd::AutogradContext;
using torch::autograd::variable_list;

struct WidenedWeight : torch::autograd::Function<WidenedWeight> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& weight) {
    context->set_materialize_grads(false);
    return weight.to(c10::kFloat);
  }

  static variable_list backward(AutogradContext* /*context*/, const variable_list& gradients) {
    return gradients;
  }
};

struct WidenedRows : torch::autograd::Function<WidenedRows> {
  static at::Tensor forward(AutogradContext* context, const at::Tensor& table,
                            const at::Tensor& indices, int64_t padding, bool scales, bool sparse) {
    context->save_for_backward({indices});
    context->saved_data = {
        {"rows", table.size(0)}, {"padding", padding}, {"scales", scales}, {"sparse", sparse}};
    return at::embedding(table, indices, padding, scales, sparse).to(c10::kFloat);
  }

  static variable_list backward(AutogradContext* context, const variable_list& gradients) {
    auto& saved = context->saved_data;
    const at::Tensor of_table = at::embedding_backward(
        gradients[0], context->get_saved_variables()[0], saved["rows"].toInt(),
        saved["padding"].toInt(), saved["scales"].toBool(), saved["sparse"].toBool());
    return {of_table, {}, {}, {}, {}};
  }
};

}  // namespace

at::Tensor to_fp32(const at::Tensor& low) {
  const bool is_trained = c10::GradMode::is_enabled() && low.requires_grad() && low.is_leaf();
  return is_trained ? WidenedWeight::apply(low) : low.to(c10::kFloat);
}

at::Tensor embedding_in_fp32(const OpArguments& arguments) {
  const at::Tensor& table = arguments[0].toTensor();
  const at::Tensor& indices = arguments[1].toTensor();
  const int64_t padding = arguments[2].toInt();
  const bool scales = arguments[3].toBool(), sparse = arguments[4].toBool();
  if (!c10::GradMode::is_enabled() || !table.requires_grad()) {
    return at::embedding(table, indices, padding, scales, sparse).to(c10::kFloat);
  }
  return WidenedRows::apply(table, indices, padding, scales, sparse);
}

}  // namespace mezzo::detail
