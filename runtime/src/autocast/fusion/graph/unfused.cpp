#include "autocast/fusion/graph/unfused.h"

#include <ATen/Functions.h>

#include <unordered_map>

namespace mezzo::detail::autocast::graph {
namespace {

at::Tensor run_pointwise(Op op, const std::vector<at::Tensor>& x) {
  switch (op) {
      // clang-format off
    case Op::negate: return x[0].neg();
    case Op::absolute: return x[0].abs();
    case Op::square_root: return x[0].sqrt();
    case Op::exp: return x[0].exp();
    case Op::expm1: return x[0].expm1();
    case Op::log: return x[0].log();
    case Op::log1p: return x[0].log1p();
    case Op::sin: return x[0].sin();
    case Op::cos: return x[0].cos();
    case Op::tanh: return x[0].tanh();
    case Op::sigmoid: return x[0].sigmoid();
    case Op::erf: return x[0].erf();
    case Op::add: return x[0].add(x[1]);
    case Op::subtract: return x[0].sub(x[1]);
    case Op::multiply: return x[0].mul(x[1]);
    case Op::divide: return x[0].div(x[1]);
    case Op::maximum: return x[0].maximum(x[1]);
    case Op::minimum: return x[0].minimum(x[1]);
    case Op::less: return x[0].lt(x[1]);
    case Op::less_equal: return x[0].le(x[1]);
    case Op::equal: return x[0].eq(x[1]);
    case Op::not_equal: return x[0].ne(x[1]);
    case Op::multiply_add: return x[2].addcmul(x[0], x[1]);
    case Op::select: return at::where(x[0].ne(0), x[1], x[2]);
    // clang-format on
    default:
      TORCH_INTERNAL_ASSERT(false, "no pointwise node has op ", static_cast<int>(op));
  }
}

at::Tensor run_reduction(const Node& node, const at::Tensor& terms) {
  Sizes dimensions;
  for (int64_t d = 0; d < terms.dim(); ++d) {
    if (node.sizes[d] == 1) dimensions.push_back(d);
  }
  return node.op == Op::row_sum ? terms.sum(dimensions, /*keepdim=*/true)
                                : terms.amax(dimensions, /*keepdim=*/true);
}

at::Tensor run_node(const Node& node, const std::vector<at::Tensor>& operands,
                    const at::TensorOptions& options) {
  switch (node.kind) {
    case Kind::memory:
      check_unwritten(node);
      return node.memory.as_strided(node.sizes, node.strides);
    case Kind::copy:
      return node.type == c10::kFloat ? operands[0] : operands[0].to(node.type);
    case Kind::concatenation:
      return at::cat(operands, node.dimension);
    case Kind::reduction:
      return run_reduction(node, operands[0]);
    case Kind::product:
      return operands[0].bmm(operands[1]).to(node.type);
    default:
      return operands.empty() ? at::full({}, node.constant, options)
                              : run_pointwise(node.op, operands);
  }
}

/// Converts only the elements that a broadcast repeats.
at::Tensor operand_from(const at::Tensor& all, const Value& view, c10::ScalarType precision) {
  return all.as_strided(view.distinct_sizes(), view.strides, all.storage_offset() + view.offset)
      .to(precision)
      .expand(view.sizes);
}

}  // namespace

std::vector<at::Tensor> compute_unfused(c10::ArrayRef<NodePtr> roots, c10::Device device,
                                        c10::ScalarType precision) {
  struct Temporary {
    at::Tensor values;
    int uses_left = 0;
  };
  const auto lock = lock_graph();
  const std::vector<NodePtr> nodes = nodes_under(roots);
  std::unordered_map<const Node*, Temporary> temporaries;
  for (const NodePtr& root : roots) ++temporaries[root.get()].uses_left;
  for (const NodePtr& node : nodes) {
    for (const Value& operand : node->operands) ++temporaries[operand.node.get()].uses_left;
  }
  for (const NodePtr& node : nodes) {
    std::vector<at::Tensor> operands;
    for (const Value& operand : node->operands) {
      Temporary& source = temporaries[operand.node.get()];
      operands.push_back(operand_from(source.values, operand, precision));
      if (--source.uses_left == 0) source.values.reset();
    }
    at::Tensor values = run_node(*node, operands, at::TensorOptions(precision).device(device));
    operands.clear();
    if (!have_same_strides(node->sizes, node->strides, values.strides()))
      values = values.new_empty_strided(node->sizes, node->strides).copy_(values);
    temporaries[node.get()].values = std::move(values);
  }
  std::vector<at::Tensor> results;
  results.reserve(roots.size());
  for (const NodePtr& root : roots) results.push_back(temporaries[root.get()].values.to(precision));
  return results;
}

}  // namespace mezzo::detail::autocast::graph
