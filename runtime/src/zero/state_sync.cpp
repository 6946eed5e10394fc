#include "zero/state_sync.h"

#include <algorithm>
#include <unordered_map>

#include "distributed/collectives.h"
#include "distributed/request.h"
#include "mezzo/autocast.h"
#include "params/param_registry.h"
#include "torch_compat/plain_ops.h"
#include "zero/context.h"
#include "zero/distributed_storage.h"
#include "zero/placement.h"
#include "zero/spare_buffers.h"

namespace mezzo::detail::zero {
namespace {

/// The bits above a parameter's Status are its place in the pass, from 1.
constexpr int kPlaceShift = 16;
constexpr int64_t kGradientStatuses =
    kNoGradient | kSharedGradient | kZeroedGradient | kOwnGradient;

/// Flags that describe the rank as a whole.
constexpr int64_t kFoundOverflow = 1, kSearchesScale = 2, kHasDecisions = 4, kDropsWeights = 8,
                  kHasRetired = 16, kUsesRetired = 32;

/// The union of all ranks' statuses for one parameter.
struct Tally {
  int64_t statuses = 0;
  /// Its place in the pass on the first rank that uses it, or 0.
  int64_t place = 0;

  bool has(int64_t status) const { return (statuses & status) != 0; }
};

int64_t status_of(const params::ParamState& state) {
  const at::Tensor parameter = state.parameter.lock();
  return parameter.defined() ? distributed_storage(state).status(parameter) : kIsGone;
}

void require_agreement(Context& context, const params::ParamState& state, const Tally& tally,
                       size_t number) {
  const int64_t gradients = tally.statuses & kGradientStatuses;
  // A rank with no gradient of its own adds zeros, and so does one that has zeroed an ordinary one.
  const int64_t can_be_averaged =
      kOwnGradient | distributed_storage(state).statuses_that_count_as_zeros();
  const bool agrees = (gradients & (gradients - 1)) == 0 ||
                      (tally.has(kOwnGradient) && (gradients & ~can_be_averaged) == 0);
  const bool moved_alike = !tally.has(kHasMoved) || !tally.has(kHasStayed);
  if (agrees && moved_alike) return;
  context.communication.give_up(
      "the ranks disagree: only some have " +
      std::string(agrees ? "moved, loaded or replaced " : "cleared or set the gradient of ") +
      params::describe_parameter(context, state.parameter.lock(), number) +
      ".\nDo that on every rank. To decide alike, use mezzo::average(value).");
}

SyncIntent compare_parameters(Context& context, std::string_view activity, const SyncIntent& mine) {
  uint64_t next_number = context.sharded_tensors.next_number();
  const std::vector<std::shared_ptr<params::ParamState>> states = context.params.distributed();
  std::unordered_map<const params::ParamState*, int64_t> places;
  for (const auto& state : mine.order) places.emplace(state.get(), places.size() + 1);
  bool found_overflow = mine.found_overflow;
  std::vector<int64_t> statuses;
  for (const std::shared_ptr<params::ParamState>& state : states) {
    found_overflow |= distributed_storage(*state).dropped_an_overflow(
        state->parameter.lock(), mine.looks_for_overflow && !found_overflow);
    statuses.push_back(status_of(*state) | places[state.get()] << kPlaceShift);
  }
  const ShardedTensors::Leftovers leftovers = context.sharded_tensors.leftovers();
  statuses.push_back(
      (found_overflow ? kFoundOverflow : 0) | (mine.searches_scale ? kSearchesScale : 0) |
      (mine.has_decisions ? kHasDecisions : 0) | (leftovers.has_unused ? kDropsWeights : 0) |
      (leftovers.has_retired ? kHasRetired : 0) | (leftovers.uses_retired ? kUsesRetired : 0));
  statuses.push_back(static_cast<int64_t>(next_number));
  statuses.push_back(static_cast<int64_t>(mine.rates));
  statuses.push_back(static_cast<int64_t>(mine.outlook));
  statuses.insert(statuses.end(), mine.replicas.begin(), mine.replicas.end());

  const std::vector<int64_t> all =
      distributed::values_of_ranks(context, activity, statuses, mine.key);
  context.early_clip.finish();
  SyncIntent merged;
  merged.outlook = 1;
  int64_t any_flags = 0;
  std::vector<Tally> tallies(states.size());
  for (const int64_t* theirs = all.data(); theirs != all.data() + all.size();
       theirs += statuses.size()) {
    for (size_t i = 0; i < states.size(); ++i) {
      tallies[i].statuses |= theirs[i] & ((1 << kPlaceShift) - 1);
      if (tallies[i].place == 0) tallies[i].place = theirs[i] >> kPlaceShift;
    }
    const int64_t flags = theirs[states.size()];
    any_flags |= flags;
    next_number = std::max(next_number, static_cast<uint64_t>(theirs[states.size() + 1]));
    const int64_t outlook = theirs[states.size() + 3];
    merged.outlook =
        outlook != 0 && merged.outlook != 0 ? distributed::digest(merged.outlook, outlook) : 0;
    merged.replicas.insert(merged.replicas.end(), theirs + states.size() + 4,
                           theirs + statuses.size());
    if (theirs[states.size() + 2] != static_cast<int64_t>(mine.rates)) {
      context.communication.give_up(
          "the ranks disagree: their learning rates differ.\nIf a scheduler follows a loss or a "
          "score, give it mezzo::average(value).");
    }
  }
  context.sharded_tensors.go_on_from(next_number);
  merged.found_overflow = (any_flags & kFoundOverflow) != 0;
  merged.searches_scale = (any_flags & kSearchesScale) != 0;
  merged.has_decisions = (any_flags & kHasDecisions) != 0;

  std::vector<std::shared_ptr<params::ParamState>> gone;
  std::vector<Placement> moved;
  std::vector<size_t> present, used;
  for (size_t i = 0; i < states.size(); ++i) {
    const Tally& tally = tallies[i];
    if (tally.statuses == kIsGone) gone.push_back(states[i]);
    // A rank may keep a model for longer than the others, to evaluate it, but cannot train it.
    if (tally.has(kIsGone)) continue;
    require_agreement(context, *states[i], tally, i);
    states[i]->stays_fp32 |= tally.has(kIsReadInFp32);
    if (tally.has(kHasMoved | kIsPinned | kIsReadInFp32))
      moved.push_back(same_placement(states[i]));
    present.push_back(i);
    if (tally.place != 0) used.push_back(i);
  }
  const bool frees_retired =
      (any_flags & (kHasRetired | kUsesRetired)) == kHasRetired && moved.empty();
  if ((any_flags & kDropsWeights) != 0 || frees_retired || !gone.empty())
    context.communication.forget_scripts();
  context.params.remove_distributed(gone);
  if (!moved.empty()) {
    place_parameters(context, moved);
    merged.outlook = 0;
  }
  for (const size_t i : present) {
    distributed_storage(*states[i])
        .merge_gradient(states[i]->parameter.lock(), tallies[i].has(kOwnGradient));
  }
  std::stable_sort(used.begin(), used.end(),
                   [&](size_t a, size_t b) { return tallies[a].place < tallies[b].place; });
  for (const size_t i : used) merged.order.push_back(states[i]);
  context.sharded_tensors.sweep(/*keeps_retired=*/!frees_retired);
  return merged;
}

}  // namespace

SyncIntent sync_state(Context& context, std::string_view activity, const SyncIntent& mine) {
  const compat::PlainOps plain;
  ++context.sync_counts.state_syncs;

  const size_t count_before = context.params.distributed().size();
  SyncIntent merged = compare_parameters(context, activity, mine);

  if (context.params.distributed().size() < count_before) release_spare_memory(context);
  return merged;
}

}  // namespace mezzo::detail::zero
