#include "autocast/few_row_product.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/ops/empty.h>

#include "autocast/frozen_weights.h"
#include "autocast/fusion/fused_backward.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/operands.h"
#include "mezzo/autocast.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

/// With more rows, the kernel's reads of the input outweigh those of the weights.
int64_t most_rows_on(c10::Device device) { return device.is_cpu() ? 8 : 4; }

struct LinearCall {
  at::Tensor input;
  at::Tensor weights;
  at::Tensor bias;
  /// The dimension of `weights` that the product sums over.
  int64_t inner = 0;
};

LinearCall linear_call_of(const OpTraits& op, const OpArguments& arguments) {
  const auto tensor = [&](size_t i) { return tensor_in(arguments[i]); };
  if (op.name == "linear") return {tensor(0), tensor(1), tensor(2), 1};
  if (op.name == "matmul" || (op.name == "mm" && tensor(0).dim() == 2))
    return {tensor(0), tensor(1), {}};
  if (op.name == "addmm" && tensor(1).dim() == 2 && arguments[3].toScalar().equal(1) &&
      arguments[4].toScalar().equal(1)) {
    return {tensor(1), tensor(2), tensor(0)};
  }
  return {};
}

bool is_plain_operand(const at::Tensor& tensor, c10::Device device) {
  return tensor.device() == device && upcast(tensor.scalar_type()) == c10::kFloat &&
         tensor.layout() == c10::kStrided && !tensor.is_nested() && !has_names(tensor, 0) &&
         !at::isTensorSubclassLike(tensor) && !tensor._fw_grad(/*level=*/0).defined();
}

bool suits_kernel(const LinearCall& call) {
  const auto& [input, weights, bias, inner] = call;
  if (!compat::is_proxy(weights) || weights.dim() != 2 || weights.stride(inner) != 1 ||
      weights.scalar_type() != c10::kFloat || weights.is_neg() || weights.numel() == 0) {
    return false;
  }
  const c10::Device device = weights.device();
  const int64_t width = weights.size(inner);
  const bool bias_suits =
      !bias.defined() || (is_plain_operand(bias, device) && !compat::is_proxy(bias) &&
                          bias.sizes() == c10::IntArrayRef(weights.size(1 - inner)));
  return is_plain_operand(input, device) && !compat::is_proxy(input) && input.dim() > 0 &&
         input.size(-1) == width && input.numel() <= most_rows_on(device) * width && bias_suits &&
         !is_recorded({input, weights, bias}) && !compat::is_tracing();
}

at::Tensor dense_fp32(const at::Tensor& tensor) {
  if (!tensor.defined()) return tensor;
  materialize(tensor);
  return tensor.to(c10::kFloat).resolve_neg().contiguous();
}

}  // namespace

at::Tensor few_row_product(const OpTraits& op, const OpArguments& arguments) {
  if (op.rule != Rule::lower || !op.written.empty()) return {};
  const LinearCall call = linear_call_of(op, arguments);
  if (!suits_kernel(call)) return {};
  const at::Tensor& weights = call.weights;
  const Halves halves = halves_for_product(weights);
  if (!halves.high.defined()) return {};

  const compat::ExcludeKeys no_rules(compat::kMezzoKeys);
  const at::Tensor input = dense_fp32(call.input), bias = dense_fp32(call.bias);
  const int64_t width = weights.size(call.inner), outputs = weights.size(1 - call.inner);
  c10::DimVector sizes(input.sizes());
  sizes.back() = outputs;
  at::Tensor result = at::empty(sizes, input.options());
  const kernels::SplitRows rows = {
      {compat::address_in(halves.high, weights.storage_offset()), kernels::Dtype::bf16, outputs,
       width, weights.stride(1 - call.inner)},
      static_cast<const int16_t*>(compat::address_in(halves.low, weights.storage_offset()))};
  env::Kernels(result.device())
      ->few_row_product(floats_in(input), input.numel() / width, rows, floats_in(bias),
                        result.data_ptr<float>());
  return result;
}

}  // namespace mezzo::detail::autocast
