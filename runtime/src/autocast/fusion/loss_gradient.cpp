#include "autocast/fusion/loss_gradient.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/nll_loss_backward.h>
#include <ATen/ops/ones.h>

#include "autocast/fusion/operands.h"
#include "autocast/fusion/product.h"
#include "env/backends.h"

namespace mezzo::detail::autocast {

kernels::Labels Targets::labels(int64_t class_count, int64_t first) const {
  return {classes.const_data_ptr<int64_t>() + first,
          floats_in(class_weights),
          floats_in(weight_sum),
          class_count,
          ignore_index,
          static_cast<float>(smoothing)};
}

LossGradient::LossGradient(const at::Tensor& logits, Targets targets, at::Tensor scales,
                           at::Tensor factors)
    : logits_(watch(logits)),
      targets_(std::move(targets)),
      scales_(std::move(scales)),
      factors_(std::move(factors)) {}

bool LossGradient::has_unstored_logits() const { return is_unstored(logits_); }

at::Tensor LossGradient::part(int64_t first, int64_t count, c10::ScalarType type) const {
  check_inputs();
  const at::Tensor logits = part_of(logits_, 1, first, count);
  at::Tensor gradient = at::empty(logits.sizes(), logits.options().dtype(type));
  const kernels::LossSeeds seeds{
      static_cast<const kernels::SoftmaxScale*>(scales_.const_data_ptr()), floats_in(factors_),
      first};
  const kernels::Rows input = rows_of(logits);
  const env::KernelEvent event("mezzo::kernel::cross_entropy_gradient",
                               static_cast<int64_t>(logits.nbytes() + gradient.nbytes()));
  env::Kernels(logits.device())
      ->cross_entropy_gradient(input, targets_.labels(columns()), seeds, rows_into(gradient));
  return gradient;
}

at::Tensor LossGradient::of_log_probabilities() const {
  const at::Tensor one = at::ones({}, factors_.options());
  // nll_loss_backward reads only the shape of its input.
  return at::nll_loss_backward(factors_, one.expand(logits_.sizes()), targets_.classes,
                               targets_.class_weights, at::Reduction::None, targets_.ignore_index,
                               one);
}

}  // namespace mezzo::detail::autocast
