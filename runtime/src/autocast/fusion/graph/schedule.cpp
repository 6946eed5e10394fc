#include "autocast/fusion/graph/schedule.h"

#include <ATen/ops/bmm.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/StreamGuard.h>

#include <algorithm>

#include "autocast/fusion/graph/launch.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/fusion/graph/unfused.h"
#include "autocast/fusion/graph/values.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::autocast::graph {
namespace {

/// More would make a value too slow to compute again, whatever it reads.
constexpr size_t kMostNodesToRepeat = 32;
/// Below this, a kernel's cost is its launch, so nodes may share one though they share no data.
constexpr int64_t kSmallSpace = 1 << 15;

/// A scope for the ops and kernels that compute a node.
class NodeWork {
 public:
  explicit NodeWork(const Node& node) : on_own_stream_(*node.stream) {}

 private:
  c10::StreamGuard on_own_stream_;
  compat::PlainOps plain_;
  compat::ExcludeKeys no_autocast_{c10::autocast_dispatch_keyset};
};

/// What it would take to compute a node.
class Cost {
 public:
  /// The nodes that `builder` stores count as stored.
  Cost(const Node& node, const KernelBuilder* builder) : builder_(builder) { visit(node); }

  bool awaits_product() const { return awaits_product_; }

  /// The margin is for small operands that are broadcast.
  bool is_above_that_of_storing(const Node& node) const {
    int64_t bytes = 0;
    for (const auto& [source, read] : sources_) bytes += std::min(read, source->bytes());
    return 4 * bytes > 5 * node.bytes() || visited_.size() > kMostNodesToRepeat;
  }

 private:
  void visit(const Node& node) {
    if (node.operands.empty() || std::count(visited_.begin(), visited_.end(), &node) > 0) return;
    visited_.push_back(&node);
    awaits_product_ |= node.kind == Kind::product;
    for (const Value& operand : node.operands) {
      const Node& source = *operand.node;
      if (source.kind != Kind::memory && (builder_ == nullptr || !builder_->stores(source))) {
        visit(source);
        continue;
      }
      auto* entry = std::find_if(sources_.begin(), sources_.end(),
                                 [&](const auto& each) { return each.first == &source; });
      if (entry == sources_.end()) entry = &sources_.emplace_back(&source, 0);
      entry->second +=
          operand.distinct_elements() * static_cast<int64_t>(c10::elementSize(source.type));
    }
  }

  const KernelBuilder* builder_;
  c10::SmallVector<const Node*, 32> visited_;
  c10::SmallVector<std::pair<const Node*, int64_t>, 8> sources_;
  bool awaits_product_ = false;
};

bool is_worth_storing(const Node& node, const KernelBuilder* builder) {
  const bool is_always = node.kind == Kind::reduction || node.is_kept;
  if ((!is_always && node.tensors == 0) || node.is_stored() || !node.stream ||
      (builder != nullptr && builder->stores(node))) {
    return false;
  }
  const Cost cost(node, builder);
  return !cost.awaits_product() && (is_always || cost.is_above_that_of_storing(node));
}

struct Plan {
  std::optional<KernelBuilder> builder;
  KernelBuilder::Obstacle obstacle = {};
};

/// The first result decides the loops.
Plan build(const std::vector<Result>& results, bool stores_on_the_way) {
  const Sizes& extent = extent_of(*results.front().node);
  const Sizes order = loop_order_for(results.front());
  for (Space space(extent, order);; space.split()) {
    KernelBuilder builder(space);
    size_t seen = 0;
    const auto add = [&](const Result& result) {
      if (!result.target.defined() && builder.stores(*result.node)) return true;
      const bool is_alike = extent_of(*result.node) == extent;
      if (!builder.add_root(result, is_alike ? order : loop_order_for(result))) return false;
      for (; stores_on_the_way && seen < builder.storables().size(); ++seen) {
        const KernelBuilder::Storable& storable = builder.storables()[seen];
        if (builder.has_room_for_result() && is_worth_storing(*storable.node, &builder))
          builder.store_too(storable);
      }
      return true;
    };
    if (std::all_of(results.begin(), results.end(), add)) return {std::move(builder)};
    if (!builder.space().wants_split()) return {std::nullopt, builder.obstacle()};
    space = builder.space();
  }
}

Plan plan_kernel(std::vector<Result> results, c10::ArrayRef<NodePtr> wanted_next) {
  Plan plan = build(results, /*stores_on_the_way=*/true);
  if (!plan.builder) return plan;
  std::vector<NodePtr> roots = wanted_next.vec();
  // A kernel that writes in place cannot go over its inputs twice, as a reduction may.
  const bool is_in_place = results.front().target.defined();
  if (is_in_place && plan.builder->has_reduction()) {
    for (const Result& result : results) roots.push_back(result.node);
    const std::vector<NodePtr> under = nodes_under(roots);
    const auto is_reduction = [](const NodePtr& each) { return each->kind == Kind::reduction; };
    return {std::nullopt, {*std::find_if(under.begin(), under.end(), is_reduction)}};
  }

  if (const Scope* scope = Scope::current()) {
    for (NodePtr& node : scope->recent()) roots.push_back(std::move(node));
  }
  const int64_t points = plan.builder->space().points_from(0);
  for (const NodePtr& other : nodes_under(roots)) {
    if (other->stream != results.front().node->stream ||
        c10::multiply_integers(extent_of(*other)) != points ||
        !plan.builder->has_room_for_result() || !is_worth_storing(*other, &*plan.builder)) {
      continue;
    }
    results.push_back({other});
    Plan wider = build(results, /*stores_on_the_way=*/true);
    if (wider.builder && !(is_in_place && wider.builder->has_reduction()) &&
        (points < kSmallSpace || wider.builder->reuses() > plan.builder->reuses())) {
      plan = std::move(wider);
    } else {
      results.pop_back();
    }
  }
  return plan;
}

bool is_done(const Result& result) {
  const Node& node = *result.node;
  if (result.target.defined() || !node.is_stored()) return false;
  if (result.strides.empty() || node.kind == Kind::memory) return true;
  return !have_same_strides(node.sizes, node.strides, result.strides) &&
         have_same_strides(node.sizes, node.operands[0].strides, result.strides);
}

/// Another thread may have stored the node meanwhile.
void publish_unless_done(const Result& result, const at::Tensor& values) {
  const auto lock = lock_graph();
  if (!result.target.defined() && result.node->kind != Kind::memory) publish(*result.node, values);
}

/// The kernel for a node that only copies one stored node. Empty for any other.
std::optional<Kernel> kernel_of_copy(const NodePtr& node) {
  const auto lock = lock_graph();
  if (node->kind != Kind::copy || node->is_blank || node->type == c10::kLong) return std::nullopt;
  Plan plan = build({{node, node->strides}}, /*stores_on_the_way=*/false);
  if (!plan.builder) return std::nullopt;
  Kernel kernel = std::move(*plan.builder).finish();
  if (kernel.inputs.size() != 1 || kernel.program.instructions.size() != 1) return std::nullopt;
  return kernel;
}

/// Whether two copies can be one launch.
bool are_alike(const Kernel& a, const Kernel& b) {
  const Node &one = *a.results.front().node, &other = *b.results.front().node;
  return one.stream == other.stream && one.type == other.type &&
         a.inputs[0]->type == b.inputs[0]->type && is_cast(a) == is_cast(b) &&
         (is_cast(a) || (one.sizes == other.sizes && one.strides == other.strides));
}

void store_copies(const std::vector<Kernel*>& copies) {
  const Node& first = *copies.front()->results.front().node;
  std::vector<Result> results;
  results.reserve(copies.size());
  for (const Kernel* copy : copies) results.push_back(copy->results.front());
  if (!is_cast(*copies.front())) return store(std::move(results));
  const NodeWork work(first);
  const std::vector<at::Tensor> values = launch_casts(copies, first.stream->device());
  for (size_t i = 0; i < values.size(); ++i) publish_unless_done(results[i], values[i]);
}

/// Runs a product, or a copy of indices, which kernels cannot hold.
void run_in_library(const NodePtr& node, c10::ArrayRef<Value> operands) {
  const env::ProfiledScope profiled("deferred op", node->cause);
  at::Tensor values = stored_values(operands[0]);
  values = operands.size() == 2
               ? at::bmm(values, stored_values(operands[1]))
               : values.new_empty_strided(node->sizes, node->strides).copy_(values);
  publish_unless_done({node}, values);
}

/// Stores no node but those under `node`, which is from private_copy_of().
at::Tensor compute_private(const NodePtr& node, c10::Device device) {
  // On a GPU, each part of a formula would be one more kernel to compile.
  while (device.is_cpu() && node->type != c10::kLong) {
    auto lock = lock_graph();
    if (node->kind == Kind::memory || node->kind == Kind::product) break;
    Plan plan = build({{node, node->strides}}, /*stores_on_the_way=*/false);
    if (plan.builder) {
      Kernel kernel = std::move(*plan.builder).finish();
      lock.unlock();
      return launch_untested(kernel, device).front();
    }
    lock.unlock();
    const NodePtr& obstacle = plan.obstacle.node;
    TORCH_INTERNAL_ASSERT(obstacle && obstacle != node);
    publish_unless_done({obstacle}, compute_private(obstacle, device));
  }
  const at::Tensor values = compute_unfused(node, device).front();
  return values.new_empty_strided(node->sizes, node->strides, node->type).copy_(values);
}

}  // namespace

void store(std::vector<Result> results, c10::ArrayRef<NodePtr> wanted_next) {
  while (true) {
    auto lock = lock_graph();
    results.erase(std::remove_if(results.begin(), results.end(), is_done), results.end());
    if (results.empty()) return;
    const NodePtr first = results.front().node;
    const NodeWork work(*first);
    if (first->is_blank) {
      const env::ProfiledScope profiled("deferred op", first->cause);
      const at::TensorOptions options =
          at::TensorOptions(first->type).device(first->stream->device());
      return publish(*first, at::empty_strided(first->sizes, first->strides, options));
    }
    if (first->kind == Kind::product || first->type == c10::kLong) {
      const auto operands = first->operands;
      lock.unlock();
      return run_in_library(first, operands);
    }
    Plan plan = plan_kernel(results, wanted_next);
    if (plan.builder) {
      Kernel kernel = std::move(*plan.builder).finish();
      plan = {};
      lock.unlock();
      const std::vector<at::Tensor> values = launch(kernel, first->stream->device());
      for (size_t i = 0; i < values.size(); ++i) publish_unless_done(kernel.results[i], values[i]);
      return;
    }
    const auto& [obstacle, needs_memory] = plan.obstacle;
    TORCH_INTERNAL_ASSERT(obstacle && obstacle != first);
    std::vector<NodePtr> wanted = wanted_next.vec();
    for (const Result& result : results) wanted.push_back(result.node);
    lock.unlock();
    store({{obstacle, needs_memory ? obstacle->strides : Sizes()}}, wanted);
  }
}

void store_all(std::vector<NodePtr> nodes) {
  // A launch holds both forms of its values.
  constexpr int64_t kMostBytesAtOnce = int64_t{32} << 20;
  std::vector<std::optional<Kernel>> copies;
  copies.reserve(nodes.size());
  for (const NodePtr& node : nodes) copies.push_back(kernel_of_copy(node));
  for (size_t first = 0; first < nodes.size(); ++first) {
    if (!copies[first]) {
      store({{nodes[first]}});
      continue;
    }
    const size_t most = is_cast(*copies[first]) ? nodes.size() : kernels::fused::kMaxOutputs;
    std::vector<size_t> chosen;
    std::vector<Kernel*> batch;
    int64_t bytes = 0;
    for (size_t i = first; i < nodes.size() && batch.size() < most && bytes < kMostBytesAtOnce;
         ++i) {
      if (!copies[i] || !are_alike(*copies[first], *copies[i])) continue;
      chosen.push_back(i);
      batch.push_back(&*copies[i]);
      bytes += copies[i]->bytes_read;
    }
    store_copies(batch);
    for (const size_t i : chosen) copies[i].reset();
  }
}

Result result_in(const at::Tensor& target, const Value& value) {
  const Value copy = copy_of(value, target.scalar_type(), c10::contiguous_strides(value.sizes));
  return {copy.node, Sizes(target.strides()), target};
}

void store_if_worthwhile(const NodePtr& node) {
  auto lock = lock_graph();
  if (!is_worth_storing(*node, nullptr)) return;
  lock.unlock();
  store({{node}});
}

bool awaits_product(const NodePtr& node) { return Cost(*node, nullptr).awaits_product(); }

at::Tensor stored_values(const Value& value) {
  store({{value.node, value.node->strides}});
  const auto lock = lock_graph();
  return tensor_of(value);
}

at::Tensor stored_values(const Value& value, c10::IntArrayRef strides) {
  const NodePtr& node = value.node;
  if (value.sizes == node->sizes && value.offset == 0 &&
      have_same_strides(value.sizes, value.strides, node->strides)) {
    store({{node, Sizes(strides)}});
  }
  auto lock = lock_graph();
  const Value stored = node->kind == Kind::copy && node->is_stored() &&
                               value.sizes == node->sizes &&
                               have_same_strides(value.sizes, value.strides, node->strides)
                           ? node->operands[0]
                           : value;
  lock.unlock();
  return stored_values(laid_out(stored, node->type, strides));
}

at::Tensor compute_aside(const NodePtr& node) {
  const NodeWork work(*node);
  auto lock = lock_graph();
  const NodePtr copy = private_copy_of(node);
  lock.unlock();
  return compute_private(copy, node->stream->device());
}

}  // namespace mezzo::detail::autocast::graph
