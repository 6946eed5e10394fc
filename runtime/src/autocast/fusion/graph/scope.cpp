#include "autocast/fusion/graph/scope.h"

#include <c10/core/StreamGuard.h>

#include <algorithm>

#include <c10/util/flat_hash_map.h>
#include <functional>
#include "autocast/context.h"
#include "autocast/fusion/graph/deferral.h"
#include "autocast/fusion/graph/schedule.h"
#include "autocast/fusion/operands.h"
#include "autocast/region.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/graph_survey.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/streams.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast::graph {
namespace {

/// Autograd hands this slot on to its threads. LibTorch itself uses it only in its tests.
const c10::DebugInfoKind kScopeSlot = c10::DebugInfoKind::TEST_INFO_2;

/// A run of ops with no library op in it is cut after this many, which bounds a graph's depth.
constexpr size_t kMostRecentNodes = 96;

/// A pending node, such as a running sum, may keep about this many large buffers alive.
constexpr int64_t kMostBuffers = 8;

bool holds_many_buffers(const NodePtr& node) {
  int64_t total = 0, largest = 0;
  for (const NodePtr& each : nodes_under(node)) {
    if (each->kind != Kind::memory || each->borrowed_version) continue;
    total += each->bytes();
    largest = std::max(largest, each->bytes());
  }
  return total > kMostBuffers * std::max(largest, node->bytes());
}

bool reads(const NodePtr& node, const NodePtr& loan) {
  const std::vector<NodePtr> under = nodes_under(node);
  return std::find(under.begin(), under.end(), loan) != under.end();
}

/// Whether the node is small beside what it keeps alive, as a copy of one row is. Scores count as
/// what they would take if they ran, so that they themselves never do.
bool pins_memory(const NodePtr& node) {
  int64_t in_memory = 0, in_products = 0;
  for (const NodePtr& each : nodes_under(node)) {
    if (each->kind == Kind::memory && !each->borrowed_version) in_memory += each->bytes();
    if (each->kind == Kind::product) in_products += each->bytes();
  }
  return (in_products > 0 ? in_products : in_memory) > 4 * node->bytes();
}

}  // namespace

Scope* Scope::current() {
  if (auto* of_pass = c10::ThreadLocalDebugInfo::get(kScopeSlot))
    return dynamic_cast<Scope*>(of_pass);
  return current_mode() != RegionMode::off ? &of_regions() : nullptr;
}

Scope* Scope::deferring() {
  const compat::ThreadKeys keys = compat::thread_keys();
  const bool is_on = (keys.included_ - keys.excluded_).has(compat::kGraphKey);
  return is_on ? current() : nullptr;
}

Scope& Scope::of_regions() {
  thread_local Scope scope(/*runs_program=*/true);
  return scope;
}

bool Scope::may_be_in_program() const { return runs_program_ || current_mode() != RegionMode::off; }

void Scope::add(const NodePtr& node) {
  auto lock = lock_graph();
  if (node->is_stored()) return;
  named_.push_back(node);
  const size_t count = named_.size() - first_recent_;
  const bool is_long =
      count > kMostRecentNodes || (count % kMostBuffers == 0 && holds_many_buffers(node));
  lock.unlock();
  if (is_long) settle();
}

std::vector<NodePtr> Scope::recent() const {
  std::vector<NodePtr> nodes;
  for (size_t i = first_recent_; i < named_.size(); ++i) {
    NodePtr node = named_[i].lock();
    if (node && node->tensors > 0 && !node->is_stored()) nodes.push_back(std::move(node));
  }
  return nodes;
}

void Scope::settle() {
  auto lock = lock_graph();
  if (first_recent_ == named_.size()) return;
  std::vector<std::weak_ptr<Node>> candidates;
  for (const NodePtr& node : nodes_under(recent())) candidates.push_back(node);
  lock.unlock();
  for (const std::weak_ptr<Node>& candidate : candidates) {
    if (const NodePtr node = candidate.lock()) store_if_worthwhile(node);
  }
  lock.lock();
  const auto is_finished = [](const std::weak_ptr<Node>& entry) {
    const NodePtr node = entry.lock();
    return !node || node->tensors == 0 || node->is_stored();
  };
  // The older entries are swept only when the list is about to grow.
  const size_t first = named_.size() + kMostRecentNodes > named_.capacity() ? 0 : first_recent_;
  named_.erase(
      std::remove_if(named_.begin() + static_cast<ptrdiff_t>(first), named_.end(), is_finished),
      named_.end());
  if (first == 0) named_.reserve(2 * (named_.size() + kMostRecentNodes));
  first_recent_ = named_.size();
}

NodePtr Scope::borrow(const at::Tensor& tensor) {
  const c10::StorageImpl* storage = compat::identity_of(compat::storage_as_it_is(tensor));
  const auto lock = lock_graph();
  for (auto [entry, end] = borrowed_.equal_range(storage); entry != end;) {
    NodePtr node = entry->second.lock();
    if (node && node->type == tensor.scalar_type() &&
        node->stream == compat::current_stream(tensor.device())) {
      return node;
    }
    entry = node ? std::next(entry) : borrowed_.erase(entry);
  }
  NodePtr node = node_for_storage(tensor);
  // One thread may evaluate a model while another trains it, and accept any recent weights.
  const bool may_race =
      !c10::GradMode::is_enabled() && current_mode() != RegionMode::off && is_leaf_or_view(tensor);
  if (!may_race) compat::share_version(node->memory, tensor);
  node->borrowed_version = node->memory._version();
  if (current_mode() == RegionMode::off) node->lender = tensor;
  borrowed_.emplace(storage, node);
  if (loans_.size() == loans_.capacity()) {
    loans_.erase(
        std::remove_if(loans_.begin(), loans_.end(), std::mem_fn(&std::weak_ptr<Node>::expired)),
        loans_.end());
    loans_.reserve(2 * loans_.size());
  }
  loans_.push_back(node);
  return node;
}

void Scope::give_back(const std::weak_ptr<Node>& loan) {
  constexpr int64_t kSmallShare = 8;
  std::vector<std::weak_ptr<Node>> readers;
  if (const NodePtr borrowed = loan.lock(); borrowed && borrowed->borrowed_version) {
    const auto lock = lock_graph();
    for (const std::weak_ptr<Node>& entry : named_) {
      const NodePtr node = entry.lock();
      if (node && node->tensors > 0 && node->bytes() < kSmallShare * borrowed->bytes() &&
          reads(node, borrowed) && !awaits_product(node)) {
        readers.push_back(node);
      }
    }
  }
  for (const std::weak_ptr<Node>& reader : readers) {
    if (const NodePtr node = reader.lock()) store({{node}});
  }
  const NodePtr borrowed = loan.lock();
  if (!borrowed || !borrowed->borrowed_version) return;
  check_unwritten(*borrowed);
  const compat::PlainOps plain;
  const c10::StreamGuard on_own_stream(*borrowed->stream);
  const at::Tensor copy = borrowed->memory.clone();
  const auto lock = lock_graph();
  borrowed->memory = copy;
  borrowed->borrowed_version.reset();
  borrowed->lender.reset();
}

void Scope::before_write(const c10::Storage& written) {
  auto lock = lock_graph();
  while (const auto entry = borrowed_.extract(compat::identity_of(written))) {
    NodePtr borrowed = entry.mapped().lock();
    if (!borrowed) continue;
    const c10::Stream reader = *std::exchange(borrowed, nullptr)->stream;
    lock.unlock();
    give_back(entry.mapped());
    const c10::Stream writer = compat::current_stream(reader.device());
    if (writer != reader) compat::wait_for_stream(writer, reader);
    lock.lock();
  }
}

void Scope::hold(const at::Tensor& gradient) {
  const auto lock = lock_graph();
  // An op may return what an inner op made, and two holds would keep each other for the whole pass.
  const auto is_it = [&](const at::Tensor& each) { return each.is_same(gradient); };
  if (std::none_of(held_.begin(), held_.end(), is_it)) held_.push_back(gradient);
}

void Scope::drop_unused_holds() {
  if (this == &of_regions()) return;
  const auto lock = lock_graph();
  // Backwards, since a view holds its base.
  for (size_t i = held_.size(); i-- > 0;) {
    if (held_[i].use_count() == 1) held_.erase(held_.begin() + static_cast<ptrdiff_t>(i));
  }
}

void Scope::drop_hold(const at::Tensor& gradient) {
  drop_unused_holds();
  const auto is_it = [&](const at::Tensor& each) {
    return each.is_same(gradient) || (gradient.is_view() && each.is_same(gradient._base()));
  };
  const auto lock = lock_graph();
  held_.erase(std::remove_if(held_.begin(), held_.end(), is_it), held_.end());
}

void Scope::store_survivors() {
  auto lock = lock_graph();
  first_recent_ = 0;
  std::vector<NodePtr> nodes = recent();
  first_recent_ = named_.size();
  // Several tensors may name one node.
  ska::flat_hash_set<const Node*> seen;
  const auto may_wait = [&](const NodePtr& node) {
    if (!seen.insert(node.get()).second) return true;
    return (this == &of_regions() || awaits_product(node)) && !pins_memory(node);
  };
  nodes.erase(std::remove_if(nodes.begin(), nodes.end(), may_wait), nodes.end());
  lock.unlock();
  store_all(std::move(nodes));
}

void Scope::end() noexcept {
  const auto attempt = [](const auto& step) {
    try {
      step();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
    }
  };
  // After an error, another of autograd's threads may still be running a node.
  auto lock = lock_graph();
  if (held_.empty() && named_.empty() && loans_.empty()) return;
  held_.clear();
  borrowed_.clear();
  const std::vector<std::weak_ptr<Node>> loans = std::exchange(loans_, {});
  lock.unlock();
  attempt([&] {
    settle();
    store_survivors();
  });
  for (const auto& loan : loans) attempt([&] { give_back(loan); });
  lock.lock();
  named_.clear();
  first_recent_ = 0;
}

BackwardScope::BackwardScope(Context& context, const compat::GraphSurvey& pass) {
  if (!context.kernel_verdicts.is_guarding || !context.fusions().is_on(Fusion::general)) return;
  register_deferral();
  // A recomputed body may turn out to have hooks.
  scope_ = std::make_shared<Scope>(pass.runs_program() || !pass.recomputations.empty());
  for_other_threads_.emplace(kScopeSlot, scope_);
  const compat::ThreadKeys keys = compat::thread_keys();
  keys_.emplace(keys.included_.add(compat::kGraphKey), keys.excluded_.remove(compat::kGraphKey));
}

BackwardScope::~BackwardScope() {
  if (scope_) scope_->end();
}

}  // namespace mezzo::detail::autocast::graph
