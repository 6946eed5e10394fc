#include "zero/placement.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "distributed/collectives.h"
#include "env/backends.h"
#include "torch_compat/gradient_types.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/raw_pointers.h"
#include "torch_compat/tensor_internals.h"
#include "torch_compat/views.h"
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
  if (sharded != nullptr && !sharded->is_rebound(parameter)) {
    sharded->block()->wait_for_arrival();
    sharded->keep_pinned_writes();
    return sharded->shard().precise_values();
  }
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

/// What the group's parameters are proxies for, if they are sharded already.
ShardedTensor* owner_of(const Sharers& group) {
  const ShardedStorage* sharded = as_sharded(*group.front()->state);
  return sharded != nullptr && !sharded->is_rebound(group.front()->parameter) ? &sharded->seen()
                                                                              : nullptr;
}

/// Whether the program can reach the group's memory other than through a proxy.
bool is_held_elsewhere(const Sharers& group) {
  if (const ShardedTensor* owner = owner_of(group)) return owner->is_pinned();
  const at::Tensor& first = group.front()->parameter;
  if (compat::is_proxy(first) || first.scalar_type() != c10::kFloat || !can_be_flattened(first))
    return false;
  // A parameter that was made as a view keeps its base alive, and nothing else may.
  const bool has_base = first.is_view() && first._base().use_count() == 1;
  return first.storage().use_count() > group.size() + (has_base ? 1 : 0) ||
         !env::is_librarys_memory(first.storage()) || compat::has_given_pointer(first.storage());
}

/// A resident block keeps the memory that it has, so that earlier pointers and aliases stay good.
at::Tensor memory_to_keep(const Sharers& group, c10::ScalarType type) {
  const at::Tensor& first = group.front()->parameter;
  if (first.scalar_type() != type) return {};
  if (const ShardedTensor* owner = owner_of(group)) return owner->unsharded().memory();
  if (type != c10::kFloat || compat::is_proxy(first)) return {};
  const int64_t size = end_of(group.back()->parameter) - first.storage_offset();
  return first.variable_data().as_strided({size}, {1});
}

/// Copies the gradient into an ordinary tensor, since it may be a proxy for the old shards.
void take_gradient_along(const at::Tensor& parameter) {
  at::Tensor& gradient = parameter.mutable_grad();
  if (gradient.defined()) gradient = compat::with_own_memory(gradient);
}

std::shared_ptr<WeightBlock> shard_group(Context& context, const Sharers& group, bool is_pinned,
                                         int64_t& persistent_elements) {
  const Placement& first = *group.front();
  const config::Zero& options = first.state->options;
  const int64_t start = first.parameter.storage_offset();
  const int64_t size = end_of(group.back()->parameter) - start;
  c10::ScalarType type = first.type;
  std::vector<WeightBlock::Span> spans;
  std::vector<size_t> span_numbers;
  for (const Placement* placement : group) {
    const at::Tensor& parameter = placement->parameter;
    if (placement->type != type || (first.hides_block && placement->state->stays_fp32))
      type = c10::kFloat;
    const int64_t offset = parameter.storage_offset() - start;
    if (spans.empty() || spans.back().offset != offset) {
      spans.push_back({offset, parameter.numel(), own_fp32_shard(context, *placement),
                       !parameter.requires_grad()});
    }
    span_numbers.push_back(spans.size() - 1);
  }
  // A master stands for one span, so it cannot keep several in one storage, as cuDNN needs.
  if (first.hides_block && (is_pinned || spans.size() > 1)) type = c10::kFloat;
  const bool is_hidden = first.hides_block && env::is_16_bit(type);
  const bool persists = size <= options.parameter_persistence &&
                        size <= options.model_persistence - persistent_elements;
  if (persists) persistent_elements += size;
  const bool is_resident = options.stage < 3 || persists || is_pinned;
  const WeightBlock::Form form{at::TensorOptions(type).device(first.parameter.device()),
                               is_resident, is_pinned, is_hidden, first.state->layer};
  auto block = context.sharded_tensors.make<WeightBlock>(
      spans, form, options, is_resident ? memory_to_keep(group, type) : at::Tensor());
  std::vector<std::shared_ptr<ShardedMaster>> masters(spans.size());
  for (size_t i = 0; i < spans.size() && env::is_16_bit(type); ++i)
    masters[i] = context.sharded_tensors.make<ShardedMaster>(block, block->shard(i), is_hidden);

  // The program's views and aliases stay good.
  ShardedTensor& seen = is_hidden ? static_cast<ShardedTensor&>(*masters.front()) : *block;
  ShardedTensor* before = owner_of(group);
  const bool keeps_proxies =
      before != nullptr && before->unsharded().size() == size &&
      before->unsharded().options().dtype() == seen.unsharded().options().dtype();
  if (keeps_proxies) seen.take_proxies_of(*before);
  for (size_t i = 0; i < group.size(); ++i) {
    const at::Tensor& parameter = group[i]->parameter;
    params::ParamState& state = *group[i]->state;
    if (!keeps_proxies) take_gradient_along(parameter);
    context.masters.release(parameter);
    if (as_sharded(state) == nullptr)
      state.storage = std::make_unique<ShardedStorage>(context, state);
    as_sharded(state)->place(parameter, block, span_numbers[i], masters[span_numbers[i]]);
    if (env::is_16_bit(parameter.scalar_type())) compat::widen_gradients(parameter);
    context.masters.note_16_bit_weights();
  }
  return block;
}

void warn_of_pinning(Context& context, const Placement& placement) {
  constexpr int64_t kSmallestNamed = 1 << 18;
  if (placement.parameter.numel() < kSmallestNamed || !context.job.is_main_rank() ||
      (placement.state->options.stage < 3 && !env::is_16_bit(placement.type))) {
    return;
  }
  context.pinning_warning.print(
      "every rank keeps all of " + params::describe_parameter(context, placement.parameter, 0) +
      " in fp32, and of any other parameter to which the program has a raw pointer or an earlier "
      "alias. To save that memory, take pointers from a clone(), write with copy_, and let go of "
      "archives and "
      "aliases before mezzo::attach.");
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
    sharded->retire();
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

bool is_placed_as(const Placement& placement) {
  const ShardedStorage* sharded = as_sharded(*placement.state);
  if (sharded == nullptr) return true;
  const c10::ScalarType seen = placement.hides_block ? c10::kFloat : placement.type;
  const bool may_be_fp32 = placement.hides_block && sharded->seen().is_pinned();
  const c10::ScalarType held =
      placement.hides_block && placement.state->stays_fp32 ? c10::kFloat : placement.type;
  return placement.parameter.scalar_type() == seen && !sharded->is_rebound(placement.parameter) &&
         (may_be_fp32 || sharded->shard().held.scalar_type() == held);
}

// The parameter keeps its type, since the graph of this very pass may hold it.
Placement same_placement(const std::shared_ptr<params::ParamState>& state) {
  const at::Tensor parameter = state->parameter.lock();
  const ShardedStorage& sharded = *as_sharded(*state);
  const bool hides = sharded.hides_block() && parameter.scalar_type() == c10::kFloat;
  return {parameter, state, hides ? sharded.shard().held.scalar_type() : parameter.scalar_type(),
          hides};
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
  const std::vector<Sharers> groups = group_by_storage(placements);
  std::vector<int64_t> held;
  held.reserve(groups.size());
  for (const Sharers& group : groups)
    held.push_back(can_be_sharded(context, group) && is_held_elsewhere(group) ? 1 : 0);
  const std::vector<int64_t> all = distributed::values_of_ranks(context, "shards a model", held);
  for (size_t i = 0; i < all.size(); ++i) held[i % held.size()] |= all[i];
  context.communication.forget_scripts();
  context.residency.forget_reads();

  std::vector<std::shared_ptr<WeightBlock>> blocks;
  int64_t persistent_elements = 0;
  for (size_t i = 0; i < groups.size(); ++i) {
    if (can_be_sharded(context, groups[i])) {
      if (held[i] != 0) warn_of_pinning(context, *groups[i].front());
      blocks.push_back(shard_group(context, groups[i], held[i] != 0, persistent_elements));
    } else {
      replicate_group(context, groups[i]);
    }
  }
  WeightBlock::refresh(context, blocks);
  for (const std::shared_ptr<WeightBlock>& block : blocks) block->wait_for_arrival();
}

}  // namespace mezzo::detail::zero
