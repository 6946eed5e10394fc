#include "zero/placement.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "env/backends.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"
#include "zero/context.h"
#include "zero/distributed_storage.h"
#include "zero/layout.h"
#include "zero/partition.h"
#include "zero/replicated_storage.h"
#include "zero/sharded_storage.h"
#include "zero/weight_block.h"

namespace mezzo::detail::zero {
namespace {

/// The parameters of one storage, by offset.
using Sharers = std::vector<const Placement*>;

ShardedStorage* as_sharded(const params::ParamState& state) {
  return dynamic_cast<ShardedStorage*>(state.storage.get());
}

int64_t end_of(const at::Tensor& parameter) {
  return parameter.storage_offset() + parameter.numel();
}

std::vector<Sharers> group_by_storage(const std::vector<Placement>& placements) {
  std::vector<Sharers> groups;
  std::unordered_map<const void*, size_t> numbers;
  for (const Placement& placement : placements) {
    const at::Tensor& parameter = placement.parameter;
    const void* key = compat::identity_of(parameter);
    if (parameter.has_storage()) key = compat::identity_of(parameter.storage());
    const auto [number, is_new] = numbers.try_emplace(key, groups.size());
    if (is_new) groups.emplace_back();
    groups[number->second].push_back(&placement);
  }
  for (Sharers& group : groups) {
    std::stable_sort(group.begin(), group.end(), [](const Placement* a, const Placement* b) {
      return a->parameter.storage_offset() < b->parameter.storage_offset();
    });
  }
  return groups;
}

bool can_be_sharded(Context& context, const Sharers& group) {
  const at::Tensor* last = nullptr;
  for (const Placement* placement : group) {
    const at::Tensor& parameter = placement->parameter;
    if (!shards_parameters(context, placement->state->options) || !can_be_flattened(parameter) ||
        parameter.numel() == 0) {
      return false;
    }
    const bool is_apart = last == nullptr || end_of(*last) <= parameter.storage_offset();
    if (!is_apart && (last->storage_offset() != parameter.storage_offset() ||
                      last->numel() != parameter.numel())) {
      return false;
    }
    last = &parameter;
  }
  return true;
}

at::Tensor own_fp32_shard(Context& context, const Placement& placement) {
  const at::Tensor& parameter = placement.parameter;
  const ShardedStorage* sharded = as_sharded(*placement.state);
  if (sharded != nullptr && !sharded->is_rebound(parameter))
    return sharded->shard().precise_values();
  const at::Tensor master = context.masters.read(parameter);
  const at::Tensor full = master.defined() ? master : compat::with_own_memory(parameter);
  at::Tensor shard =
      Partition(context.job, full.numel()).own_shard(flat_view(full)).to(c10::kFloat);
  if (sharded == nullptr || !sharded->has_left_master(parameter) ||
      sharded->shard().partition.size() != full.numel()) {
    return shard;
  }
  // The parameter was rebound and took only its rounded values along.
  const WeightShard& old = sharded->shard();
  return with_writes(old.precise_values().to(shard.device()), shard, old.held.scalar_type());
}

/// A resident fp32 block keeps the memory that it has, so that earlier pointers stay good.
at::Tensor memory_to_keep(const Sharers& group, c10::ScalarType type) {
  const at::Tensor& first = group.front()->parameter;
  if (type != c10::kFloat || first.scalar_type() != type || compat::is_proxy(first)) return {};
  const int64_t size = end_of(group.back()->parameter) - first.storage_offset();
  return first.variable_data().as_strided({size}, {1});
}

/// Copies the gradient into an ordinary tensor, since it may be a proxy for the old shards.
void take_gradient_along(const at::Tensor& parameter) {
  at::Tensor& gradient = parameter.mutable_grad();
  if (gradient.defined()) gradient = compat::with_own_memory(gradient);
}

std::shared_ptr<WeightBlock> shard_group(Context& context, const Sharers& group,
                                         int64_t& persistent_elements) {
  const Placement& first = *group.front();
  const config::Zero& options = first.state->options;
  const int64_t start = first.parameter.storage_offset();
  const int64_t size = end_of(group.back()->parameter) - start;
  c10::ScalarType type = first.type;
  std::vector<WeightBlock::Span> spans;
  std::vector<size_t> span_numbers;
  for (const Placement* placement : group) {
    if (placement->type != type) type = c10::kFloat;
    const int64_t offset = placement->parameter.storage_offset() - start;
    if (spans.empty() || spans.back().offset != offset) {
      spans.push_back({offset, placement->parameter.numel(), own_fp32_shard(context, *placement)});
    }
    span_numbers.push_back(spans.size() - 1);
  }
  const bool persists = size <= options.parameter_persistence &&
                        size <= options.model_persistence - persistent_elements;
  if (persists) persistent_elements += size;
  const bool is_resident = options.stage < 3 || persists;
  auto block = context.sharded_tensors.make<WeightBlock>(
      spans, at::TensorOptions(type).device(first.parameter.device()), options, is_resident,
      is_resident ? memory_to_keep(group, type) : at::Tensor());
  block->set_lowered_unasked(env::is_16_bit(type) && first.is_lowered_unasked);

  for (size_t i = 0; i < group.size(); ++i) {
    const at::Tensor& parameter = group[i]->parameter;
    params::ParamState& state = *group[i]->state;
    take_gradient_along(parameter);
    context.masters.release(parameter);
    if (as_sharded(state) == nullptr)
      state.storage = std::make_unique<ShardedStorage>(context, state);
    as_sharded(state)->place(parameter, block, span_numbers[i]);
    parameter.set_grad_dtype(c10::kFloat);
    context.masters.note_16_bit_weights();
  }
  return block;
}

void replicate_group(Context& context, const Sharers& group) {
  const Placement* last = nullptr;
  const WeightShard* last_shard = nullptr;
  for (const Placement* placement : group) {
    const at::Tensor& parameter = placement->parameter;
    const ShardedStorage* sharded = as_sharded(*placement->state);
    if (sharded == nullptr) continue;
    take_gradient_along(parameter);
    if (&sharded->shard() == last_shard) {
      parameter.set_data(
          last->parameter.variable_data().as_strided(parameter.sizes(), parameter.strides()));
    } else if (!sharded->is_rebound(parameter)) {
      parameter.set_data(compat::with_own_memory(sharded->precise_values(parameter)));
    }
    last = placement;
    last_shard = &sharded->shard();
    placement->state->storage = std::make_unique<ReplicatedStorage>(context);
  }
}

}  // namespace

bool shards_parameters(Context& context, const config::Zero& options) {
  return options.stage > 0 && (context.job.is_distributed() || options.offloads_optimizer ||
                               options.offloads_parameters);
}

bool is_placed_as(const params::ParamState& state, const at::Tensor& parameter,
                  c10::ScalarType type) {
  const ShardedStorage* sharded = as_sharded(state);
  return sharded == nullptr || (parameter.scalar_type() == type && !sharded->is_rebound(parameter));
}

void gather_updated(Context& context, const std::vector<at::Tensor>& parameters) {
  std::vector<std::shared_ptr<WeightBlock>> blocks;
  std::unordered_set<const WeightBlock*> listed;
  for (const at::Tensor& parameter : parameters) {
    const std::shared_ptr<params::ParamState> state = context.params.find_distributed(parameter);
    std::shared_ptr<WeightBlock> block = state ? distributed_storage(*state).block() : nullptr;
    if (block && listed.insert(block.get()).second) blocks.push_back(std::move(block));
  }
  WeightBlock::refresh(context, blocks);
}

void place_parameters(Context& context, const std::vector<Placement>& placements) {
  const compat::PlainOps plain;
  context.residency.drop_all();
  std::vector<std::shared_ptr<WeightBlock>> blocks;
  int64_t persistent_elements = 0;
  for (const Sharers& group : group_by_storage(placements)) {
    if (can_be_sharded(context, group)) {
      blocks.push_back(shard_group(context, group, persistent_elements));
    } else {
      replicate_group(context, group);
    }
  }
  WeightBlock::refresh(context, blocks);
}

}  // namespace mezzo::detail::zero
