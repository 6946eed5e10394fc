#include "autocast/fusion/fused_forms.h"

#include <string>
#include <unordered_map>

#include "autocast/context.h"
#include "autocast/fusion/attention.h"
#include "autocast/fusion/cross_entropy.h"
#include "autocast/fusion/embedding.h"
#include "autocast/fusion/lazy_storage.h"
#include "autocast/fusion/linear.h"
#include "autocast/fusion/log_softmax.h"
#include "autocast/fusion/operands.h"
#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::autocast {
namespace {

at::Tensor from_bmm(Context& context, const OpArguments& arguments) {
  const at::Tensor& first = arguments[0].toTensor();
  return first.dim() == 3 ? fused_attention(context, first, arguments[1].toTensor()) : at::Tensor();
}

at::Tensor from_matmul(Context& context, const OpArguments& arguments) {
  if (arguments[1].toTensor().dim() > 2)
    return fused_attention(context, arguments[0].toTensor(), arguments[1].toTensor());
  return fused_linear(context, arguments[0].toTensor(), arguments[1].toTensor(), {});
}

at::Tensor from_mm(Context& context, const OpArguments& arguments) {
  return arguments[0].toTensor().dim() == 2 ? from_matmul(context, arguments) : at::Tensor();
}

template <auto kLayer>
at::Tensor from_addmm(Context& context, const OpArguments& arguments) {
  const bool is_plain = arguments[1].toTensor().dim() == 2 && arguments[3].toScalar().equal(1) &&
                        arguments[4].toScalar().equal(1);
  if (!is_plain) return {};
  return kLayer(context, arguments[1].toTensor(), arguments[2].toTensor(), arguments[0].toTensor());
}

template <auto kLayer>
at::Tensor from_linear(Context& context, const OpArguments& arguments) {
  const at::Tensor& weights = arguments[1].toTensor();
  if (weights.dim() != 2 || !(is_ordinary_view(weights) || compat::is_proxy(weights))) return {};
  return kLayer(context, arguments[0].toTensor(), weights.t(), tensor_in(arguments[2]));
}

}  // namespace

FusedForm fused_form_of(const c10::FunctionSchema& schema) {
  static const auto* forms = new std::unordered_map<std::string, FusedForm>{
      {"aten::addmm", {from_addmm<fused_linear>, true, from_addmm<with_deferred_bias>}},
      {"aten::bmm", {from_bmm, true}},
      {"aten::linear", {from_linear<fused_linear>, true, from_linear<with_deferred_bias>}},
      {"aten::matmul", {from_matmul, true}},
      {"aten::mm", {from_mm, true}},
      {"aten::cross_entropy_loss", {fused_cross_entropy, false}},
      {"aten::embedding", {fused_embedding, false}},
      {"aten::index.Tensor", {fused_row_selection, true}},
      {"aten::index_select", {fused_row_selection, true}},
      {"aten::log_softmax.int", {fused_log_softmax, false}},
      {"aten::nll_loss", {fused_nll_loss, false}},
      {"aten::nll_loss_nd", {fused_nll_loss, false}}};
  const auto found = forms->find(c10::toString(schema.operator_name()));
  return found != forms->end() ? found->second : FusedForm();
}

bool try_fused_form(Context& context, FusedForm form, RegionMode mode, const OpArguments& arguments,
                    torch::jit::Stack& stack) {
  if (form.run == nullptr || (form.needs_lowered_region && mode != RegionMode::lowered)) {
    return false;
  }
  const compat::ExcludeKeys no_casts(c10::autocast_dispatch_keyset.add(compat::kRegionKey));
  const WithinOp within_op;
  at::Tensor result = form.run(context, arguments);
  if (!result.defined()) return false;
  torch::jit::drop(stack, arguments.size());
  stack.emplace_back(std::move(result));
  return true;
}

}  // namespace mezzo::detail::autocast
