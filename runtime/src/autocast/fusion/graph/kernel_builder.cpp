#include "autocast/fusion/graph/kernel_builder.h"

#include <algorithm>
#include <bitset>

namespace mezzo::detail::autocast::graph {
namespace {

using kernels::fused::Store;

constexpr int kFailed = -1;
/// A longer row would leave the caches between its passes, and leave most threads with no work.
constexpr int64_t kLongestRowToUseAtOnce = 1 << 16;

int count_of(Loops loops) { return static_cast<int>(std::bitset<32>(loops).count()); }

/// The dimensions that a reduction runs over, in the order of its operand's memory.
Sizes reduced_dimensions(const Node& node) {
  const Value& operand = node.operands[0];
  Sizes dimensions = outermost_first(operand.sizes, order_of(operand));
  dimensions.erase(std::remove_if(dimensions.begin(), dimensions.end(),
                                  [&](int64_t d) { return node.sizes[d] > 1; }),
                   dimensions.end());
  return dimensions;
}

/// The node's own strides if the innermost loop can write them in sequence, or else the loops'.
Sizes strides_for(const Node& node, const Point& point) {
  const Affine address = address_at(point, node.sizes, node.strides, 0);
  const auto innermost = std::find_if(address.strides.rbegin(), address.strides.rend(),
                                      [](int64_t stride) { return stride != 0; });
  if (innermost == address.strides.rend() || *innermost == 1 || !node.is_relaid)
    return node.strides;
  return node.order;
}

}  // namespace

const Sizes& extent_of(const Node& node) {
  return node.kind == Kind::reduction ? node.operands[0].sizes : node.sizes;
}

Sizes loop_order_for(const Result& root) {
  const Node& node = *root.node;
  if (node.kind != Kind::reduction) {
    const Sizes& own = node.is_relaid ? node.order : node.strides;
    return outermost_first(node.sizes, root.strides.empty() ? own : root.strides);
  }
  Sizes order = outermost_first(extent_of(node), order_of(node.operands[0]));
  const auto is_kept = [&](int64_t d) { return node.sizes[d] > 1; };
  // The kept dimensions that are innermost in memory stay there, as the columns of a column sum.
  const auto columns = node.op == Op::row_sum
                           ? std::find_if_not(order.rbegin(), order.rend(), is_kept).base()
                           : order.end();
  std::stable_partition(order.begin(), columns, is_kept);
  return order;
}

int KernelBuilder::fail(NodePtr node, bool needs_memory) {
  obstacle_ = {std::move(node), needs_memory};
  return kFailed;
}

bool KernelBuilder::set_rows(Loops outer) {
  const int first = count_of(outer);
  if (outer != space_.loops_from(0) - space_.loops_from(first) ||
      first_column_.value_or(first) != first) {
    return false;
  }
  first_column_ = first;
  return true;
}

int KernelBuilder::emit_load(const NodePtr& node, const Affine& address, uint32_t guards) {
  check_unwritten(*node);
  const size_t inputs = writer_.input_count();
  const int load = writer_.load(node->memory.const_data_ptr(), node->type, address, guards);
  const Loops loops = loops_in(address);
  if (writer_.input_count() == inputs) {
    reuses_ += loops == space_.loops_from(0) ? 1 : 0;
    return load;
  }
  kernel_.inputs.push_back(node);
  int64_t bytes = node->memory.element_size();
  for (int loop = 0; loop < space_.count(); ++loop)
    bytes *= (loops >> loop & 1U) != 0 ? space_.sizes()[loop] : 1;
  kernel_.bytes_read += writer_.share_inside(guards, space_, bytes);
  return load;
}

int KernelBuilder::emit(const Value& value, const Point& point, uint32_t guards) {
  if (value.node->kind == Kind::memory)
    return emit_load(value.node, address_at(point, value.sizes, value.strides, value.offset),
                     guards);
  if (value.node->kind == Kind::product) return fail(value.node, /*needs_memory=*/true);
  const std::optional<Point> inside = space_.point_in_node(value, point);
  return inside ? emit(value.node, *inside, guards) : fail(value.node, /*needs_memory=*/true);
}

int KernelBuilder::emit(const NodePtr& node, const Point& point, uint32_t guards) {
  if (node->operands.empty()) return writer_.constant(node->constant);
  const std::optional<Loops> loops =
      guards == 0 ? space_.loops_covering(point, node->sizes) : std::nullopt;
  const bool is_full = loops == space_.loops_from(0);
  for (const Computed& each : computed_) {
    if (each.node != node.get() || each.guards != guards || !are_equal(each.point, point)) continue;
    reuses_ += is_full ? 1 : 0;
    return each.instruction;
  }
  const bool is_pending = !node->is_stored();
  if (node->is_kept && is_pending && !is_full) return fail(node);

  const int before = writer_.length();
  int instruction = kFailed;
  if (node->kind != Kind::reduction) {
    instruction = emit_operation(node, point, guards);
  } else if (loops && set_rows(*loops)) {
    instruction = emit_row_reduction(node, point);
  } else {
    return fail(node);
  }
  if (instruction == kFailed) return kFailed;
  const bool can_be_cut = is_pending && node.get() != root_ && node->stream;
  if (!writer_.fits())
    return can_be_cut || longest_ ? fail(longest_ ? longest_ : node) : instruction;
  if (can_be_cut && writer_.length() - before > longest_length_) {
    longest_ = node;
    longest_length_ = writer_.length() - before;
  }

  computed_.push_back({node.get(), guards, point, instruction});
  const bool is_row =
      loops && first_column_ && *loops == space_.loops_from(0) - space_.loops_from(*first_column_);
  if (can_be_cut && (is_full || is_row))
    storables_.push_back({node, point, instruction, is_full ? Store::each : Store::row});
  return instruction;
}

int KernelBuilder::emit_operation(const NodePtr& node, const Point& point, uint32_t guards) {
  if (node->kind == Kind::concatenation) return emit_concatenation(node, point, guards);
  c10::SmallVector<int, 3> operands;
  for (const Value& operand : node->operands) {
    operands.push_back(emit(operand, point, guards));
    if (operands.back() == kFailed) return kFailed;
  }
  return node->kind == Kind::copy ? writer_.round(operands[0], node->type)
                                  : writer_.apply(node->op, operands);
}

int KernelBuilder::emit_concatenation(const NodePtr& node, const Point& point, uint32_t guards) {
  std::optional<int> joined;
  Point in_part = point;
  Affine& position = in_part[node->dimension];
  for (const Value& part : node->operands) {
    const int64_t size = part.sizes[node->dimension];
    const auto [lowest, highest] = space_.range_of(position);
    if (lowest >= 0 && highest < size) return emit(part, in_part, guards);
    if (highest >= 0 && lowest < size) {
      const int guard = writer_.guard(position, size);
      const int values = emit(part, in_part, guards | 1U << guard % 32);
      if (values == kFailed) return kFailed;
      joined =
          joined ? writer_.apply(Op::select, {writer_.inside(guard), values, *joined}) : values;
    }
    position.offset -= size;
  }
  // No part is in reach if an enclosing guard never holds here.
  return joined ? *joined : writer_.constant(0);
}

int KernelBuilder::emit_row_reduction(const NodePtr& node, const Point& point) {
  const Value& operand = node->operands[0];
  const int64_t columns = space_.points_from(*first_column_);
  Point in_operand = point;
  if (node->numel() * columns != operand.numel() || columns > kLongestRowToUseAtOnce ||
      !space_.spread(*first_column_, operand.sizes, reduced_dimensions(*node), in_operand)) {
    return fail(node);
  }
  const int terms = emit(operand, in_operand, /*guards=*/0);
  return terms != kFailed ? writer_.apply(node->op, terms) : kFailed;
}

bool KernelBuilder::add_reduction(const Result& root, Point point) {
  const Node& node = *root.node;
  Loops reduced = 0;
  for (size_t d = 0; d < point.size(); ++d) reduced |= node.sizes[d] == 1 ? loops_in(point[d]) : 0;
  int first = 0;
  while ((reduced >> first & 1U) == 0) ++first;
  const int end = first + count_of(reduced);
  if (reduced != space_.loops_from(first) - space_.loops_from(end)) return false;
  const bool is_over_columns = end == space_.count();
  if (!is_over_columns && (node.op != Op::row_sum || first_row_.value_or(first) != first))
    return false;
  if (!set_rows(space_.loops_from(0) - space_.loops_from(is_over_columns ? first : end)))
    return false;
  if (!is_over_columns) first_row_ = first;

  const int terms = emit(node.operands[0], point, /*guards=*/0);
  if (terms == kFailed) return false;
  add_result({root.node, node.strides, root.target}, point,
             is_over_columns ? writer_.apply(node.op, terms) : terms,
             is_over_columns ? Store::row : Store::column_sum);
  return true;
}

bool KernelBuilder::add_root(const Result& root, c10::IntArrayRef order) {
  root_ = root.node.get();
  const Sizes& extent = extent_of(*root_);
  Point point(extent.size());
  if (!space_.spread(0, extent, order, point)) return false;
  if (root_->kind == Kind::reduction) {
    if (!add_reduction(root, point)) return false;
  } else {
    const int instruction = emit(root.node, point, /*guards=*/0);
    if (instruction == kFailed) return false;
    add_result(root, point, instruction, Store::each);
  }
  if (!writer_.fits()) fail(longest_);
  return writer_.fits();
}

void KernelBuilder::add_result(Result result, const Point& point, int instruction, Store store) {
  const Node& node = *result.node;
  if (result.strides.empty()) result.strides = strides_for(node, point);
  writer_.store(instruction, node.type, address_at(point, node.sizes, result.strides, 0), store);
  kernel_.results.push_back(std::move(result));
}

bool KernelBuilder::stores(const Node& node) const {
  return std::any_of(kernel_.results.begin(), kernel_.results.end(),
                     [&](const Result& result) { return result.node.get() == &node; });
}

bool KernelBuilder::has_room_for_result() const {
  return kernel_.results.size() < kernels::fused::kMaxOutputs;
}

void KernelBuilder::store_too(const Storable& storable) {
  add_result({storable.node}, storable.point, storable.instruction, storable.store);
}

Kernel KernelBuilder::finish() && {
  kernel_.program =
      std::move(writer_).finish(space_.sizes(), first_row_.value_or(0), first_column_.value_or(0));
  return std::move(kernel_);
}

}  // namespace mezzo::detail::autocast::graph
