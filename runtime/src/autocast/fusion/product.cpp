#include "autocast/fusion/product.h"

#include <ATen/ops/addmm.h>

#include "autocast/context.h"
#include "autocast/fusion/fusions.h"
#include "autocast/fusion/lazy_tensor.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::autocast {

Product::Product(Context& context, const at::Tensor& input, const at::Tensor& weights,
                 bool has_own_weights)
    : input_(watch(input)),
      weights_(watch(weights)),
      has_own_weights_(has_own_weights),
      is_too_large_(context.fusions().apply(Fusion::head, rows() * columns()) &&
                    rows() * columns() * input.element_size() >
                        context.fusions().max_logits_bytes) {}

void Product::add_bias(const at::Tensor& bias, bool is_own) {
  bias_ = watch(bias);
  has_own_weights_ = has_own_weights_ && is_own;
}

at::Tensor Product::part(int64_t dimension, int64_t first, int64_t count) const {
  check_inputs();
  const env::ProfiledScope profiled("deferred product", cause());
  const compat::PlainOps plain;
  const compat::ExcludeKeys no_autocast(c10::autocast_dispatch_keyset);
  const at::Tensor input = dimension == 0 ? input_.narrow(0, first, count) : input_;
  const at::Tensor weights = dimension == 0 ? weights_ : weights_.narrow(1, first, count);
  if (!has_bias()) return input.mm(weights);
  const at::Tensor bias = dimension == 0 ? bias_ : bias_.narrow(0, first, count);
  // On a CPU a fused kernel may add the bias instead, and both ways must round alike.
  return input.is_cpu() ? input.mm(weights).add_(bias) : at::addmm(bias, input, weights);
}

std::pair<at::Tensor, at::Tensor> Product::compute_terms() const {
  return {input_.mm(weights_), bias_};
}

at::Tensor Product::compute(c10::ScalarType type) const { return part(0, 0, rows()).to(type); }

at::Tensor part_of(const at::Tensor& matrix, int64_t dimension, int64_t first, int64_t count) {
  const std::shared_ptr<Product> product = matrix_expression_of<Product>(matrix);
  if (product && product->is_too_large_to_store()) return product->part(dimension, first, count);
  return matrix.narrow(dimension, first, count);
}

bool is_unstored(const at::Tensor& matrix) {
  const std::shared_ptr<Product> product = matrix_expression_of<Product>(matrix);
  return product && product->is_too_large_to_store();
}

}  // namespace mezzo::detail::autocast
