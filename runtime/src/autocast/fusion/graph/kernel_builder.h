// Turns nodes into the program of one kernel. Lock the graph while you use it.
#pragma once

#include <optional>
#include <vector>

#include "autocast/fusion/graph/node.h"
#include "autocast/fusion/graph/program_writer.h"
#include "autocast/fusion/graph/space.h"

namespace mezzo::detail::autocast::graph {

/// A node that a kernel stores.
struct Result {
  NodePtr node;
  /// Those of its memory. If empty, the kernel chooses.
  Sizes strides = {};
  /// Existing memory to write, if any.
  at::Tensor target = {};
};

/// A program whose outputs, one for each result, have no memory yet.
struct Kernel {
  kernels::fused::Program program;
  std::vector<Result> results;
  /// Keeps the inputs alive.
  std::vector<NodePtr> inputs;
  int64_t bytes_read = 0;
};

/// The dimensions that a kernel for `root` loops over, the outermost first. For a reduction they
/// are those of its operand.
Sizes loop_order_for(const Result& root);

/// The sizes that a kernel for `node` loops over.
const Sizes& extent_of(const Node& node);

class KernelBuilder {
 public:
  /// A node that the program computes once for each element, and so could store as well.
  struct Storable {
    NodePtr node;
    Point point;
    int instruction;
    kernels::fused::Store store;
  };

  /// What keeps a root from being added, if a split of the space would not help.
  struct Obstacle {
    /// It must be stored first. Null if the root does not suit the loops.
    NodePtr node;
    /// It must be stored with its own strides.
    bool needs_memory = false;
  };

  explicit KernelBuilder(Space space) : space_(std::move(space)) {}

  /// Adds a result whose extent has as many elements as the space. `order` says how the loops run
  /// over that. After a failure the builder is good only for space() and obstacle().
  bool add_root(const Result& root, c10::IntArrayRef order);

  Space& space() { return space_; }
  const Obstacle& obstacle() const { return obstacle_; }

  /// Each comes after those that it depends on.
  const std::vector<Storable>& storables() const { return storables_; }
  bool stores(const Node& node) const;
  bool has_reduction() const { return first_column_.has_value(); }
  bool has_room_for_result() const;
  void store_too(const Storable& storable);

  /// How often a value of the space's full size has been used again, instead of loaded or computed.
  int reuses() const { return reuses_; }

  Kernel finish() &&;

 private:
  struct Computed {
    const Node* node;
    uint32_t guards;
    Point point;
    int instruction;
  };

  /// These return an instruction's position, or kFailed.
  int emit(const Value& value, const Point& point, uint32_t guards);
  int emit(const NodePtr& node, const Point& point, uint32_t guards);
  int emit_load(const NodePtr& node, const Affine& address, uint32_t guards);
  int emit_operation(const NodePtr& node, const Point& point, uint32_t guards);
  int emit_concatenation(const NodePtr& node, const Point& point, uint32_t guards);
  int emit_row_reduction(const NodePtr& node, const Point& point);
  int fail(NodePtr node, bool needs_memory = false);

  bool add_reduction(const Result& root, Point point);
  /// Makes the loops that are not in `outer` the columns, if they can be.
  bool set_rows(Loops outer);
  void add_result(Result result, const Point& point, int instruction, kernels::fused::Store store);

  Space space_;
  ProgramWriter writer_;
  std::optional<int> first_row_, first_column_;
  const Node* root_ = nullptr;
  std::vector<Computed> computed_;
  std::vector<Storable> storables_;
  Kernel kernel_;
  Obstacle obstacle_;
  /// The node that took the most instructions, which is where a program that is too long is cut.
  NodePtr longest_;
  int longest_length_ = -1;
  int reuses_ = 0;
};

}  // namespace mezzo::detail::autocast::graph
