// Note [Graphs]
// In a region or a backward pass, a pointwise op, cast, concatenation or reduction does not run. It
// adds *nodes* to a graph, and returns a lazy tensor that names the last. When something needs the
// values, one kernel computes them from the nodes that are *stored* (schedule.h).
//
// A node's values never change. Its memory is private, so a write to a tensor only gives that
// tensor another node, or memory of its own. The exception is a *borrowed* node, which is an
// ordinary tensor's memory (scope.h). Each node is rounded to its type whether it is stored or not,
// so results do not depend on where the kernels begin and end.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>
#include <c10/util/SmallVector.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "env/profiler.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::detail::autocast::graph {

using kernels::fused::Op;
using Sizes = c10::DimVector;

struct Node;
using NodePtr = std::shared_ptr<Node>;

/// A view of a node, as a tensor is a view of its storage.
struct Value {
  NodePtr node;
  Sizes sizes;
  Sizes strides;
  int64_t offset = 0;

  explicit operator bool() const { return node != nullptr; }
  int64_t dim() const { return static_cast<int64_t>(sizes.size()); }
  int64_t numel() const { return c10::multiply_integers(sizes); }
  /// Does not count the repeats of a broadcast.
  int64_t distinct_elements() const { return c10::multiply_integers(distinct_sizes()); }
  Sizes distinct_sizes() const;
};

enum class Kind {
  memory,
  pointwise,
  copy,           ///< Of its operand, in the node's own type and layout.
  concatenation,  ///< Along `dimension`.
  reduction,      ///< Over the dimensions in which the node's size is 1.
  product,        ///< `bmm`, which LibTorch runs.
};

struct Node {
  /// These never change. The strides are dense, and are those of the memory that the node has or
  /// would have.
  c10::ScalarType type = c10::kFloat;
  Sizes sizes;
  Sizes strides;
  /// Empty for a node that is made of constants.
  std::optional<c10::Stream> stream;
  /// The op that made it, which a profile charges for computing it.
  env::Cause cause = env::current_cause();

  /// Storing a node makes it `memory`, or a `copy` of memory that has another layout.
  Kind kind = Kind::pointwise;
  Op op = Op::constant;
  float constant = 0;
  int64_t dimension = 0;
  c10::SmallVector<Value, 2> operands;
  /// One-dimensional.
  at::Tensor memory;

  /// The strides in which the values are cheapest to compute. Empty if they are `strides`.
  Sizes order;
  /// Whether `order` comes from a layout that mezzo chose, and so should be passed on.
  bool is_relaid = false;

  /// For a borrowed node, the version that its memory must still have.
  std::optional<int64_t> borrowed_version;
  /// Keeps autograd from taking a borrowed gradient for its own.
  at::Tensor lender;

  /// How many lazy tensors name it. None name a copy.
  struct Count : std::atomic<int> {
    Count() : atomic(0) {}
    Count(const Count& /*other*/) : Count() {}
  } tensors;
  /// Its values do not matter.
  bool is_blank = false;
  /// It is small, and is stored before a larger kernel reads it.
  bool is_kept = false;

  int64_t numel() const { return c10::multiply_integers(sizes); }
  int64_t bytes() const { return numel() * static_cast<int64_t>(c10::elementSize(type)); }
  /// Whether there is nothing left to compute.
  bool is_stored() const;
};

/// Guards every node and scope. It is not held while a fused kernel runs.
std::unique_lock<std::mutex> lock_graph();

Value all_of(const NodePtr& node);

/// Whether `value` has each of its node's elements once.
bool covers_node(const Value& value);

/// Compares the strides of the dimensions that have more than one element.
bool have_same_strides(c10::IntArrayRef sizes, c10::IntArrayRef a, c10::IntArrayRef b);

/// Strides whose order is that in which `value` is cheapest to read. Lock the graph first.
Sizes order_of(const Value& value);

/// The pending nodes that `roots` depend on and the memory under them, each after its operands.
/// Lock the graph first.
std::vector<NodePtr> nodes_under(c10::ArrayRef<NodePtr> roots);

/// The same graph over the same memory, in nodes that nothing else knows. Lock the graph first.
NodePtr private_copy_of(const NodePtr& root);

/// A node for the whole storage of an ordinary tensor.
NodePtr node_for_storage(const at::Tensor& tensor);

/// The same, as a view like the tensor, which nothing may write from now on.
Value value_over(const at::Tensor& tensor);

/// Makes `values`, a dense tensor of the node's shape and type, its memory. Lock the graph first.
void publish(Node& node, const at::Tensor& values);

/// An ordinary tensor for a view of a `memory` node. Lock the graph first.
at::Tensor tensor_of(const Value& value);

/// Throws if a borrowed node was changed by a write that no scope saw.
void check_unwritten(const Node& node);

}  // namespace mezzo::detail::autocast::graph
