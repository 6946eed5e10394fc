// What an outermost region, or a backward pass, has deferred. See Note [Graphs].
//
// Within a scope mezzo sees every op, so a node may borrow an ordinary tensor's memory. Before that
// memory is written, and when the scope ends, whatever still reads it is stored or gets a copy.
#pragma once

#include <c10/util/ThreadLocalDebugInfo.h>

#include <optional>
#include <unordered_map>
#include <vector>

#include "autocast/fusion/graph/node.h"
#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::compat {
struct GraphSurvey;
}

namespace mezzo::detail::autocast {
class Context;
}

namespace mezzo::detail::autocast::graph {

class Scope : public c10::DebugInfoBase {
 public:
  /// That of this thread's backward pass, or else of its region. Null if it is in neither.
  static Scope* current();

  /// The same, but null as well while ops may not be deferred.
  static Scope* deferring();

  /// The scope of this thread's regions, even if it is in none now.
  static Scope& of_regions();

  /// `runs_program` says that the program's own code, such as a hook, may run within it.
  explicit Scope(bool runs_program) : runs_program_(runs_program) {}

  /// Whether the calling code may be the program's, which could write through a pointer.
  bool may_be_in_program() const;

  /// Notes a node that a lazy tensor now names.
  void add(const NodePtr& node);

  /// The named nodes that were added since the last settle(). Lock the graph first.
  std::vector<NodePtr> recent() const;

  /// Stores the recent nodes that would cost more memory or traffic if they were left pending.
  /// Call it before a large library op, after which nothing could be fused with them anyway.
  void settle();

  NodePtr borrow(const at::Tensor& tensor);
  void before_write(const c10::Storage& written);

  /// Autograd adds to a gradient in place if it has the only handle, and would materialize a lazy
  /// one to find that out. So a backward pass holds a second, until it is the last.
  void hold(const at::Tensor& gradient);
  void drop_unused_holds();
  void drop_hold(const at::Tensor& gradient);

  /// Leaves no node that depends on borrowed memory. A failure comes again where a value is used.
  void end() noexcept;

 private:
  /// Stores what outlives a backward pass, which is a gradient and will be read soon, and any node
  /// that would keep much larger ones alive.
  void store_survivors();

  /// Stores the named nodes that read `loan`, except those beside which a copy of it is small.
  void give_back(const std::weak_ptr<Node>& loan);

  bool runs_program_;
  std::vector<std::weak_ptr<Node>> named_;
  size_t first_recent_ = 0;
  std::unordered_multimap<const c10::StorageImpl*, std::weak_ptr<Node>> borrowed_;
  /// The same nodes in a repeatable order, which decides the kernels at the scope's end.
  std::vector<std::weak_ptr<Node>> loans_;
  std::vector<at::Tensor> held_;
};

/// Defers the ops of the backward pass that this thread starts, on autograd's threads too.
class BackwardScope {
 public:
  BackwardScope(Context& context, const compat::GraphSurvey& pass);
  BackwardScope(const BackwardScope&) = delete;
  BackwardScope& operator=(const BackwardScope&) = delete;
  ~BackwardScope();

 private:
  std::shared_ptr<Scope> scope_;
  std::optional<c10::DebugInfoGuard> for_other_threads_;
  std::optional<compat::ForceKeys> keys_;
};

}  // namespace mezzo::detail::autocast::graph
