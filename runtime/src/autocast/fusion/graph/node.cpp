#include "autocast/fusion/graph/node.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>

#include "autocast/fusion/expression.h"
#include "torch_compat/streams.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast::graph {
namespace {

at::Tensor flat_alias_of(const at::Tensor& tensor) {
  return compat::view_of(compat::storage_as_it_is(tensor), tensor.scalar_type(),
                         compat::storage_elements(tensor), 1, 0);
}

void add_under(const NodePtr& node, ska::flat_hash_set<const Node*>& seen,
               std::vector<NodePtr>& found) {
  if (!seen.insert(node.get()).second) return;
  for (const Value& operand : node->operands) add_under(operand.node, seen, found);
  found.push_back(node);
}

}  // namespace

Sizes Value::distinct_sizes() const {
  Sizes distinct = sizes;
  for (size_t d = 0; d < sizes.size(); ++d) distinct[d] = strides[d] != 0 ? sizes[d] : 1;
  return distinct;
}

bool Node::is_stored() const {
  if (kind != Kind::copy) return kind == Kind::memory;
  const Node& source = *operands[0].node;
  return source.kind == Kind::memory && source.type == type && !source.borrowed_version &&
         covers_node(operands[0]);
}

std::unique_lock<std::mutex> lock_graph() {
  static auto* mutex = new std::mutex;
  return std::unique_lock(*mutex);
}

Value all_of(const NodePtr& node) { return {node, node->sizes, node->strides, 0}; }

bool covers_node(const Value& value) {
  if (value.offset != 0 || value.numel() != value.node->numel()) return false;
  c10::SmallVector<std::pair<int64_t, int64_t>, 6> strides_and_sizes;
  for (size_t d = 0; d < value.sizes.size(); ++d) {
    if (value.sizes[d] > 1) strides_and_sizes.emplace_back(value.strides[d], value.sizes[d]);
  }
  std::sort(strides_and_sizes.begin(), strides_and_sizes.end());
  int64_t expected = 1;
  for (const auto& [stride, size] : strides_and_sizes) {
    if (stride != expected) return false;
    expected *= size;
  }
  return true;
}

bool have_same_strides(c10::IntArrayRef sizes, c10::IntArrayRef a, c10::IntArrayRef b) {
  for (size_t d = 0; d < sizes.size(); ++d) {
    if (sizes[d] > 1 && a[d] != b[d]) return false;
  }
  return true;
}

Sizes order_of(const Value& value) {
  const Node& node = *value.node;
  Sizes order = value.strides;
  if (node.order.empty()) return order;
  for (int64_t& stride : order) {
    for (size_t d = 0; d < node.sizes.size(); ++d) {
      if (stride < node.strides[d] || stride >= node.strides[d] * node.sizes[d]) continue;
      stride = stride / node.strides[d] * node.order[d];
      break;
    }
  }
  return order;
}

std::vector<NodePtr> nodes_under(c10::ArrayRef<NodePtr> roots) {
  ska::flat_hash_set<const Node*> seen(64);
  std::vector<NodePtr> found;
  for (const NodePtr& root : roots) add_under(root, seen, found);
  return found;
}

NodePtr private_copy_of(const NodePtr& root) {
  ska::flat_hash_map<const Node*, NodePtr> copies;
  for (const NodePtr& node : nodes_under(root)) {
    NodePtr copy = node->kind == Kind::memory ? node : std::make_shared<Node>(*node);
    for (Value& operand : copy->operands) operand.node = copies.at(operand.node.get());
    copies.emplace(node.get(), std::move(copy));
  }
  return copies.at(root.get());
}

NodePtr node_for_storage(const at::Tensor& tensor) {
  auto node = std::make_shared<Node>();
  node->kind = Kind::memory;
  node->type = tensor.scalar_type();
  node->memory = flat_alias_of(tensor);
  node->sizes = {node->memory.numel()};
  node->strides = {1};
  node->stream = compat::current_stream(tensor.device());
  return node;
}

Value value_over(const at::Tensor& tensor) {
  return {node_for_storage(tensor), Sizes(tensor.sizes()), Sizes(tensor.strides()),
          tensor.storage_offset()};
}

void publish(Node& node, const at::Tensor& values) {
  node.operands.clear();
  if (have_same_strides(node.sizes, node.strides, values.strides())) {
    node.kind = Kind::memory;
    node.memory = flat_alias_of(values);
    node.order.clear();
    node.is_relaid = false;
    return;
  }
  node.kind = Kind::copy;
  node.order = Sizes(values.strides());
  node.is_relaid = true;
  node.operands.push_back(value_over(values));
}

at::Tensor tensor_of(const Value& value) {
  check_unwritten(*value.node);
  return compat::view_of(compat::storage_as_it_is(value.node->memory), value.node->type,
                         value.sizes, value.strides, value.offset);
}

void check_unwritten(const Node& node) {
  if (node.borrowed_version) check_version(node.memory, *node.borrowed_version);
}

}  // namespace mezzo::detail::autocast::graph
