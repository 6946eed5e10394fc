#include "autocast/fusion/weight_gradient.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/searchsorted.h>
#include <ATen/ops/zeros_like.h>

#include "autocast/fusion/embedding.h"
#include "autocast/fusion/expression.h"
#include "autocast/fusion/lazy_tensor.h"

namespace mezzo::detail::autocast {
namespace {

// Each branch uses the op that is deterministic on its device.
void add_rows_now(const at::Tensor& sum, const at::Tensor& indices, const at::Tensor& rows) {
  if (sum.is_cpu()) {
    sum.index_add_(0, indices, rows);
  } else {
    sum.index_put_({indices}, rows, /*accumulate=*/true);
  }
}

/// A contiguous 16-bit matrix, plus some rows in fp32.
struct WeightGradient final : Expression {
  explicit WeightGradient(at::Tensor matrix) : low(std::move(matrix)) {}

  int64_t rows() const { return low.size(0); }
  int64_t columns() const { return low.size(1); }

  at::Tensor compute(c10::ScalarType type) const override {
    at::Tensor values = at::empty(low.sizes(), low.options().dtype(type));
    if (is_discarded) return values;
    values.copy_(low);
    if (indices.defined()) add_rows_now(values, indices, added.to(type));
    return values;
  }

  // Before autograd adds an embedding's gradient to this one, it counts the storage's owners.
  bool is_only_inspected() const override { return is_in_embedding_backward(); }

  /// Rounds each sum only once. Unlike `unique`, it does not wait for a GPU.
  void fold_in_rows() {
    if (!indices.defined()) return;
    const at::Tensor slots = at::searchsorted(std::get<0>(indices.sort()), indices);
    const at::Tensor sums = at::zeros_like(added);
    add_rows_now(sums, slots, added);
    const at::Tensor full = sums.index_select(0, slots).add_(low.index_select(0, indices));
    low.index_copy_(0, indices, full.to(low.scalar_type()));
    indices = added = at::Tensor();
  }

  at::Tensor low, indices, added;
  bool is_discarded = false;
};

std::shared_ptr<WeightGradient> all_of_gradient(const at::Tensor& flat) {
  const std::shared_ptr<WeightGradient> gradient = expression_of<WeightGradient>(flat);
  return gradient && flat.is_contiguous() && flat.numel() == gradient->low.numel() ? gradient
                                                                                   : nullptr;
}

}  // namespace

at::Tensor lazy_weight_gradient(const at::Tensor& low) {
  return make_lazy(std::make_shared<WeightGradient>(low.is_contiguous() ? low : low.t()),
                   low.options().dtype(c10::kFloat), low.sizes(), low.strides());
}

void add_rows(const at::Tensor& sum, const at::Tensor& indices, const at::Tensor& rows) {
  const std::shared_ptr<WeightGradient> lazy = matrix_expression_of<WeightGradient>(sum);
  if (!lazy) return add_rows_now(sum, indices, rows);
  const bool is_first = !lazy->indices.defined();
  lazy->indices = is_first ? indices : at::cat({lazy->indices, indices});
  lazy->added = is_first ? rows : at::cat({lazy->added, rows});
}

at::Tensor gradient_to_send(const at::Tensor& flat, c10::ScalarType type) {
  const std::shared_ptr<WeightGradient> gradient = all_of_gradient(flat);
  if (!gradient || gradient->low.scalar_type() != type) return flat;
  gradient->fold_in_rows();
  return gradient->low.view(-1);
}

void discard_gradient(const at::Tensor& flat) {
  if (const auto gradient = all_of_gradient(flat)) gradient->is_discarded = true;
}

}  // namespace mezzo::detail::autocast
