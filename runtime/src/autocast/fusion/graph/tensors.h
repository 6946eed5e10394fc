// Between the program's tensors and the graph's values. See Note [Graphs].
#pragma once

#include "autocast/fusion/expression.h"
#include "autocast/fusion/graph/node.h"

namespace mezzo::detail::autocast {
class Context;
}

namespace mezzo::detail::autocast::graph {

/// The expression of a lazy tensor that names a node. Its storage is laid out as the node is.
class NodeExpression final : public Expression,
                             public std::enable_shared_from_this<NodeExpression> {
 public:
  explicit NodeExpression(NodePtr node);
  ~NodeExpression() override;

  const NodePtr& node() const { return node_; }

  at::Tensor compute(c10::ScalarType type) const override;
  at::Tensor release(c10::ScalarType type) override;
  std::shared_ptr<Expression> converted(c10::ScalarType type) const override;
  at::Tensor stored_as(c10::ScalarType type) const override;
  bool may_outlive_region() const override { return true; }

 private:
  NodePtr node_;
};

/// Whether a node can hold values of this type.
bool is_node_type(c10::ScalarType type);

/// A lazy tensor for a value that laid_out() has returned.
at::Tensor tensor_for(const Value& value);

/// A lazy tensor that is already stored, in the memory of `result`, which nothing else may have.
/// The program sees the dense `strides`, whatever those of `result` are.
at::Tensor tensor_over(const at::Tensor& result, c10::IntArrayRef strides);

/// Makes the lazy tensor that covers its storage, and its aliases, name `value` from now on.
void rebind(const at::Tensor& tensor, const Value& value);

/// The tensor as a view of its node. It has none if the tensor is not lazy. Any other kind of
/// expression is computed first.
Value lazy_value_of(const at::Tensor& tensor);

/// See Scope::hold. A small gradient is left for a parameter to keep, so that it can still be
/// computed along with a later kernel.
void hold_if_gradient(Context& context, const at::Tensor& tensor);

/// While one lives, this thread's 16-bit `bmm` is deferred too, and runs only if it is needed.
class DeferProducts {
 public:
  DeferProducts();
  DeferProducts(const DeferProducts&) = delete;
  DeferProducts& operator=(const DeferProducts&) = delete;
  ~DeferProducts();

  static bool is_on();
};

/// Whether the tensor follows from a product that has yet to run.
bool awaits_product(const at::Tensor& tensor);

/// Whether the tensor is lazy, and its values have yet to be computed.
bool is_pending(const at::Tensor& tensor);

/// The tensor's values, for an op that only reads them. A lazy tensor stays lazy, so that nodes
/// which read it need no copy. The result has no history.
at::Tensor values_to_read(const at::Tensor& tensor);

}  // namespace mezzo::detail::autocast::graph
