// The ops that convert, copy, fill or join values.
#include <ATen/ExpandUtils.h>
#include <ATen/WrapDimUtils.h>
#include <ATen/native/TypeProperties.h>

#include "autocast/fusion/graph/call.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/lazy_tensor.h"

namespace mezzo::detail::autocast::graph {
namespace {

/// A kernel visits every part at every point.
constexpr size_t kMostParts = 4;

/// Lays out `values` as a new tensor like the first argument. They are called for only if it can.
Results like_first(Call& x, c10::ScalarType type, size_t format_index, Value (*values)(Call&)) {
  const at::Tensor& source = x.tensor(0);
  const auto format = x.argument(format_index)
                          .toOptional<c10::MemoryFormat>()
                          .value_or(c10::MemoryFormat::Preserve);
  const bool suits = (format != c10::MemoryFormat::ChannelsLast || source.dim() == 4) &&
                     (format != c10::MemoryFormat::ChannelsLast3d || source.dim() == 5);
  if (!suits || !is_node_type(type)) return {};
  const Value value = expand(values(x), source.sizes());
  if (format != c10::MemoryFormat::Preserve)
    return {laid_out(value, type, strides_in_format(source.sizes(), format))};
  if (source.is_non_overlapping_and_dense()) return {laid_out(value, type, source.strides())};
  return {laid_out(value, type, at::infer_dense_strides(source.sizes(), source.strides()))};
}

Value first_argument(Call& x) { return x[0]; }

/// Whether the layout, device and pinning, which begin at `first`, are those of the first argument.
bool keeps_place(const Call& x, size_t first) {
  return (!x.has(first) || x.argument(first).toLayout() == c10::kStrided) &&
         (!x.has(first + 1) || x.argument(first + 1).toDevice() == x.tensor(0).device()) &&
         (!x.has(first + 2) || !x.argument(first + 2).toBool());
}

/// For the ops that begin with (self, dtype, layout, device, pin_memory), and end with a format.
Results with_options(Call& x, Value (*values)(Call&)) {
  const at::Tensor& source = x.tensor(0);
  if (!keeps_place(x, 2)) return {};
  return like_first(x, x.has(1) ? x.argument(1).toScalarType() : source.scalar_type(),
                    x.arguments().size() - 1, values);
}

/// In C++, `1 - x` and `1 / x` fill such a tensor and then write to it, as `zeros_like` does.
Results empty_like(Call& x) {
  if (!any_expression_of(x.tensor(0))) return {};
  const Results blank = with_options(x, [](Call& /*x*/) -> Value { return Term(0); });
  if (!blank.empty()) blank[0].node->is_blank = true;
  return blank;
}

/// Autograd copies a gradient into such a tensor to make a `.grad()`, which can then stay lazy
/// until the pass ends. (self, size, stride, dtype, layout, device, pin_memory)
Results new_empty_strided(Call& x) {
  const at::Tensor& source = x.tensor(0);
  const Sizes sizes = x.argument(1).toDimVector(), strides = x.argument(2).toDimVector();
  if (!expression_of<NodeExpression>(source) || source.sizes() != c10::IntArrayRef(sizes) ||
      strides.size() != sizes.size() || !keeps_place(x, 4) ||
      (x.has(3) && x.argument(3).toScalarType() != source.scalar_type())) {
    return {};
  }
  const Value blank = copy_of(expand(Term(0), sizes), source.scalar_type(), strides);
  blank.node->is_blank = true;
  return covers_node(blank) ? Results{blank} : Results();
}

Results filled(Call& x, double number) {
  const at::Tensor& self = x.tensor(0);
  if (self.scalar_type() != c10::kFloat && number != 0) return {};
  return {laid_out(expand(Term(number), self.sizes()), self.scalar_type(),
                   at::infer_dense_strides(self.sizes(), self.strides()))};
}

/// Only `copy_` comes here, so the result takes its destination's type and layout afterwards.
Results copy(Call& x) {
  if (!at::is_expandable_to(x.tensor(1).sizes(), x.tensor(0).sizes())) return {};
  return {rounded(expand(x[1], x.tensor(0).sizes()), x.tensor(0).scalar_type())};
}

Results cat(Call& x) {
  const std::vector<at::Tensor> tensors = x.argument(0).toTensorVector();
  const at::Tensor& first = tensors.front();
  const int64_t given = x.argument(1).toInt();
  if (tensors.size() > kMostParts || given < -first.dim() || given >= first.dim()) return {};
  const int64_t dimension = at::maybe_wrap_dim(given, first.dim());
  c10::MemoryFormat format = first.suggest_memory_format();
  for (const at::Tensor& tensor : tensors) {
    Sizes sizes(tensor.sizes());
    if (tensor.dim() == first.dim()) sizes[dimension] = first.size(dimension);
    if (first.sizes() != c10::IntArrayRef(sizes)) return {};
    if (tensor.suggest_memory_format() != format) format = c10::MemoryFormat::Contiguous;
  }
  c10::SmallVector<Value, kMostParts> parts;
  for (const at::Tensor& tensor : tensors) parts.push_back(x.value_of(tensor));
  const Value joined = concatenate(parts, dimension);
  return {
      laid_out(joined, at::native::result_type(tensors), strides_in_format(joined.sizes, format))};
}

/// Puts `part` among zeros, from `start` on in one dimension of `sizes`.
Results among_zeros(const Value& part, const Sizes& sizes, int64_t dimension, int64_t start,
                    c10::ScalarType type) {
  c10::SmallVector<Value, 3> parts;
  const auto add_zeros = [&](int64_t count) {
    Sizes own = sizes;
    own[dimension] = count;
    if (count > 0) parts.push_back(expand(Term(0), own));
  };
  add_zeros(start);
  parts.push_back(part);
  add_zeros(sizes[dimension] - start - part.sizes[dimension]);
  return {contiguous(concatenate(parts, dimension), type)};
}

/// (gradient, input_sizes, dim, start, end, step)
Results slice_backward(Call& x) {
  const Sizes sizes = x.argument(1).toDimVector();
  const int64_t dimension = at::maybe_wrap_dim(x.argument(2).toInt(), x.tensor(0).dim());
  const int64_t given = x.argument(3).toInt();
  const int64_t start = std::max<int64_t>(given < 0 ? given + sizes[dimension] : given, 0);
  if (x.argument(5).toInt() != 1) return {};
  return among_zeros(x[0], sizes, dimension, start, x.tensor(0).scalar_type());
}

/// (gradient, input_sizes, dim, index)
Results select_backward(Call& x) {
  const Sizes sizes = x.argument(1).toDimVector();
  const int64_t dimension = at::maybe_wrap_dim(x.argument(2).toInt(), x.tensor(0).dim() + 1);
  const int64_t index = x.argument(3).toInt();
  Sizes own = sizes;
  own[dimension] = 1;
  return among_zeros(reshape(x[0], own), sizes, dimension,
                     index < 0 ? index + sizes[dimension] : index, x.tensor(0).scalar_type());
}

}  // namespace

void add_copying_formulas(Formulas& formulas) {
  formulas.insert(
      {{"_to_copy", [](Call& x) { return with_options(x, first_argument); }},
       {"empty_like", empty_like},
       {"new_empty_strided", new_empty_strided},
       {"fill.Scalar", [](Call& x) { return filled(x, x.number(1)); }},
       {"zero", [](Call& x) { return filled(x, 0); }},
       {"clone",
        [](Call& x) { return like_first(x, x.tensor(0).scalar_type(), 1, first_argument); }},
       {"copy", copy},
       {"cat", cat},
       {"slice_backward", slice_backward},
       {"select_backward", select_backward}});
}

}  // namespace mezzo::detail::autocast::graph
