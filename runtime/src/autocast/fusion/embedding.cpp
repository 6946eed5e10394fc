#include "autocast/fusion/embedding.h"

#include <ATen/ops/embedding.h>
#include <ATen/ops/embedding_backward.h>
#include <ATen/ops/embedding_dense_backward.h>

#include "autocast/context.h"
#include "autocast/frozen_weights.h"
#include "autocast/fusion/expression.h"
#include "autocast/fusion/fused_backward.h"
#include "autocast/fusion/fusions.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/operands.h"
#include "autocast/fusion/weight_gradient.h"
#include "autocast/region.h"
#include "autocast/rounded_weights.h"
#include "env/backends.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/proxy.h"

namespace mezzo::detail::autocast {
namespace {

/// A table's gradient, as the rows that were picked. It owns its tensors, since it may become a
/// `.grad()` and so outlive the batch.
struct ScatteredRows final : Expression {
  ScatteredRows(at::Tensor picked_values, at::Tensor picked_indices, int64_t table_rows)
      : values(std::move(picked_values)), indices(std::move(picked_indices)), count(table_rows) {}

  int64_t rows() const { return count; }
  int64_t columns() const { return values.size(1); }
  at::Tensor compute(c10::ScalarType type) const override {
    return at::embedding_dense_backward(values, indices, count, /*padding_idx=*/-1,
                                        /*scale_grad_by_freq=*/false)
        .to(type);
  }

  at::Tensor values, indices;
  int64_t count;
};

struct Lookup {
  int64_t padding;
  bool scales_by_frequency;
  bool is_sparse;
};

class EmbeddingBackward final : public FusedBackward {
 public:
  EmbeddingBackward(int64_t rows, Lookup lookup, bool is_lazy)
      : rows_(rows), lookup_(lookup), is_lazy_(is_lazy) {}
  std::string name() const override { return "mezzo::EmbeddingBackward"; }

 private:
  variable_list gradients(const at::Tensor& of_result, const variable_list& saved) override {
    if (!is_lazy_) return gradients_with_graph(of_result, saved);
    const int64_t columns = of_result.size(-1);
    const at::Tensor indices =
        saved.front().flatten().to(c10::kLong, /*non_blocking=*/false, /*copy=*/true);
    const at::Tensor picked = of_result.reshape({-1, columns});
    const at::Tensor values = lookup_.padding < 0
                                  ? picked.clone()
                                  : picked.masked_fill(indices.eq(lookup_.padding).unsqueeze(1), 0);
    return {make_lazy(std::make_shared<ScatteredRows>(values, indices, rows_), values.options(),
                      {rows_, columns})};
  }

  variable_list gradients_with_graph(const at::Tensor& of_result,
                                     const variable_list& saved) override {
    return {at::embedding_backward(of_result, saved.front(), rows_, lookup_.padding,
                                   lookup_.scales_by_frequency, lookup_.is_sparse)};
  }

  int64_t rows_;
  Lookup lookup_;
  bool is_lazy_;
};

}  // namespace

at::Tensor fused_embedding(Context& context, const OpArguments& arguments) {
  const at::Tensor &table = arguments[0].toTensor(), &indices = arguments[1].toTensor();
  const Lookup lookup{arguments[2].toInt(), arguments[3].toBool(), arguments[4].toBool()};
  at::Tensor source = table;
  if (current_mode() == RegionMode::lowered) {
    split_if_frozen(context, table, /*is_for_lookup=*/true);
    const at::Tensor rounded = rounded_view_of(context, table);
    if (rounded.defined() && compat::owner_of(table)->rounds_lookups()) source = rounded;
  }
  const bool is_lazy =
      context.fusions().apply(Fusion::embedding, table.numel()) && !lookup.is_sparse &&
      !lookup.scales_by_frequency && table.dim() == 2 && !indices.is_nested() &&
      indices.numel() > 0 && indices.numel() < table.size(0) &&
      (can_fuse(table) || (compat::is_proxy(table) && env::is_16_bit(source.scalar_type())));
  if (!is_lazy && !env::is_16_bit(source.scalar_type())) return {};
  materialize(table);
  const auto picked_rows = [&] {
    // Without this, the call would come back here for a lazy table.
    const compat::ExcludeKeys plain_op(compat::kLazyKey);
    return at::embedding(source, indices).to(c10::kFloat);
  };
  if (!is_recorded({table})) return picked_rows();
  at::Tensor result;
  {
    const c10::NoGradGuard no_grad;
    // Drop the view's base, so that the result can be given a history.
    result = picked_rows().tensor_data();
  }
  record<EmbeddingBackward>(result, {table}, table.size(0), lookup, is_lazy).save({indices});
  return result;
}

at::Tensor fused_row_selection(Context& context, const OpArguments& arguments) {
  const at::Tensor& table = arguments[0].toTensor();
  const bool is_index = arguments.size() == 2;
  const c10::ArrayRef<c10::IValue> lists =
      is_index ? arguments[1].toListRef() : c10::ArrayRef(arguments[2]);
  const at::Tensor indices = lists.size() == 1 ? tensor_in(lists[0]) : at::Tensor();
  if (!can_fuse(table) || table.scalar_type() != c10::kFloat || table.dim() != 2 ||
      !table.is_contiguous() || !is_recorded({table}) ||
      !context.fusions().apply(Fusion::embedding, table.numel()) ||
      (!is_index && arguments[1].toInt() != 0) || !indices.defined() ||
      indices.scalar_type() != c10::kLong || indices.device() != table.device() ||
      indices.dim() != 1 || indices.numel() == 0 || indices.numel() >= table.size(0)) {
    return {};
  }
  at::Tensor result;
  {
    const c10::NoGradGuard no_grad;
    result = is_index ? table.index({indices}) : table.index_select(0, indices);
  }
  // Only `index` counts negative positions from the end.
  const Lookup lookup{/*padding=*/-1, /*scales_by_frequency=*/false, /*is_sparse=*/false};
  record<EmbeddingBackward>(result, {table}, table.size(0), lookup, /*is_lazy=*/true)
      .save({is_index ? indices.remainder(table.size(0)) : indices});
  return result;
}

bool is_in_embedding_backward() {
  return dynamic_cast<const EmbeddingBackward*>(compat::current_node()) != nullptr;
}

bool is_spent_gradient(const at::Tensor& sum) {
  if (!is_in_embedding_backward()) return false;
  if (graph::Scope* scope = graph::Scope::current()) scope->drop_hold(sum);
  // One handle is autograd's, and the other is the op's argument.
  return sum.use_count() == 2 && sum.is_non_overlapping_and_dense() && !has_aliases(sum);
}

bool add_scattered_rows(const at::Tensor& sum, const at::Tensor& addend) {
  const std::shared_ptr<ScatteredRows> rows = matrix_expression_of<ScatteredRows>(addend);
  if (!rows || addend.dim() != 2 || !can_fuse(sum, addend.device()) ||
      sum.sizes() != addend.sizes() || sum.scalar_type() != rows->values.scalar_type() ||
      sum.is_same(addend) || is_recorded({sum, addend})) {
    return false;
  }
  add_rows(sum, rows->indices, rows->values);
  return true;
}

}  // namespace mezzo::detail::autocast
