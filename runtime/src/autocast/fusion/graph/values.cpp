#include "autocast/fusion/graph/values.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include "torch_compat/view_strides.h"

namespace mezzo::detail::autocast::graph {
namespace {

NodePtr make_node(Kind kind, Sizes sizes, c10::ArrayRef<Value> operands) {
  auto node = std::make_shared<Node>();
  node->kind = kind;
  node->strides = c10::contiguous_strides(sizes);
  node->sizes = std::move(sizes);
  for (const Value& operand : operands) {
    node->operands.push_back(kind == Kind::pointwise ? expand(operand, node->sizes) : operand);
    if (!node->stream) node->stream = operand.node->stream;
  }
  return node;
}

/// A node follows its first operand that is not broadcast, unless mezzo has laid out another.
Value in_order_of_operands(const NodePtr& node) {
  const auto lock = lock_graph();
  const Value* leader = nullptr;
  for (const Value& operand : node->operands) {
    if (operand.distinct_elements() != operand.numel()) continue;
    if (leader == nullptr || (operand.node->is_relaid && !leader->node->is_relaid))
      leader = &operand;
  }
  if (leader == nullptr) return all_of(node);
  Sizes order = order_of(*leader);
  if (!have_same_strides(node->sizes, node->strides, order))
    order = Sizes(at::infer_dense_strides(node->sizes, order));
  if (!have_same_strides(node->sizes, node->strides, order)) {
    node->order = std::move(order);
    node->is_relaid = leader->node->is_relaid;
  }
  return all_of(node);
}

Value reduce(Op op, const Value& value, c10::IntArrayRef dimensions) {
  Sizes sizes = value.sizes;
  for (const int64_t d : dimensions) sizes[d] = 1;
  if (sizes == value.sizes) return value;
  const NodePtr node = make_node(Kind::reduction, std::move(sizes), value);
  node->op = op;
  return all_of(node);
}

}  // namespace

Term::Term(double number) : Value(all_of(std::make_shared<Node>())) {
  node->constant = static_cast<float>(number);
}

Value apply(Op op, std::initializer_list<Value> operands) {
  Sizes sizes;
  for (const Value& operand : operands) sizes = at::infer_size_dimvector(sizes, operand.sizes);
  const NodePtr node = make_node(Kind::pointwise, std::move(sizes), operands);
  node->op = op;
  return in_order_of_operands(node);
}

Value sum(const Value& value, c10::IntArrayRef dimensions) {
  return reduce(Op::row_sum, value, dimensions);
}

Value mean(const Value& value, c10::IntArrayRef dimensions) {
  const Value total = sum(value, dimensions);
  const int64_t terms = value.numel() / total.numel();
  return total / static_cast<double>(terms);
}

Value largest(const Value& value, c10::IntArrayRef dimensions) {
  return reduce(Op::row_max, value, dimensions);
}

Value concatenate(c10::ArrayRef<Value> parts, int64_t dimension) {
  if (parts.size() == 1) return parts.front();
  Sizes sizes = parts.front().sizes;
  for (const Value& part : parts.slice(1)) sizes[dimension] += part.sizes[dimension];
  const NodePtr node = make_node(Kind::concatenation, std::move(sizes), parts);
  node->dimension = dimension;
  return in_order_of_operands(node);
}

Value batched_product(const Value& a, const Value& b) {
  const NodePtr node = make_node(Kind::product, {a.sizes[0], a.sizes[1], b.sizes[2]}, {a, b});
  node->type = a.node->type;
  return all_of(node);
}

Value expand(const Value& value, c10::IntArrayRef sizes) {
  Value expanded{value.node, Sizes(sizes), Sizes(sizes.size(), 0), value.offset};
  const size_t added = sizes.size() - value.sizes.size();
  for (size_t d = 0; d < value.sizes.size(); ++d) {
    if (value.sizes[d] == sizes[added + d]) expanded.strides[added + d] = value.strides[d];
  }
  return expanded;
}

Value reshape(const Value& value, c10::IntArrayRef sizes) {
  if (auto strides = compat::strides_of_view(value.sizes, value.strides, Sizes(sizes)))
    return {value.node, Sizes(sizes), std::move(*strides), value.offset};
  return reshape(copy_of(value, value.node->type, c10::contiguous_strides(value.sizes)), sizes);
}

Value narrow(Value value, int64_t dimension, int64_t start, int64_t length) {
  value.offset += start * value.strides[dimension];
  value.sizes[dimension] = length;
  return value;
}

Value copy_of(const Value& value, c10::ScalarType type, c10::IntArrayRef strides) {
  const NodePtr node = make_node(Kind::copy, value.sizes, value);
  node->type = type;
  node->strides = Sizes(strides);
  return in_order_of_operands(node);
}

Value laid_out(const Value& value, c10::ScalarType type, c10::IntArrayRef strides) {
  auto lock = lock_graph();
  const bool is_as_wanted = value.node->type == type && !value.node->borrowed_version &&
                            have_same_strides(value.sizes, value.strides, strides) &&
                            covers_node(value);
  lock.unlock();
  return is_as_wanted ? Value{value.node, value.sizes, Sizes(strides), 0}
                      : copy_of(value, type, strides);
}

Value rounded(const Value& value, c10::ScalarType type) {
  if (value.node->type == type || type == c10::kFloat) return value;
  return copy_of(value, type, c10::contiguous_strides(value.sizes));
}

}  // namespace mezzo::detail::autocast::graph
