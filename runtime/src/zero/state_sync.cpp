#include "zero/state_sync.h"

#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "distributed/collectives.h"
#include "mezzo/autocast.h"
#include "params/model_registry.h"
#include "torch_compat/plain_ops.h"
#include "zero/context.h"
#include "zero/layout.h"
#include "zero/placement.h"
#include "zero/sharded_gradient.h"
#include "zero/spare_buffers.h"
#include "zero/unaveraged_gradient.h"

namespace mezzo::detail::zero {
namespace {

/// What one rank says of a member. The bits above these are its place in the pass, from 1.
enum Answer : int64_t {
  kNoGradient = 1,
  kSharedGradient = 2,
  kZeroedGradient = 4,
  /// From a pass before the parameter was a member, or set by hand.
  kOwnGradient = 8,
  kIsGone = 16,
  kHasMoved = 32,
  kHasStayed = 64,
};
constexpr int kPlaceShift = 8;
constexpr int64_t kGradientAnswers = kNoGradient | kSharedGradient | kZeroedGradient | kOwnGradient;

/// What it says of itself.
constexpr int64_t kFoundOverflow = 1, kSearchesScale = 2, kHasDecisions = 4;

/// The answers of all ranks, as a set.
struct Tally {
  int64_t answers = 0;
  /// On the first rank that uses the member, or 0.
  int64_t place = 0;

  bool has(int64_t answer) const { return (answers & answer) != 0; }
};

int64_t answer_for(Context& context, const ParamState& state) {
  const at::Tensor parameter = state.parameter.lock();
  if (!parameter.defined()) return kIsGone;
  const int64_t position = state.is_rebound(parameter) ? kHasMoved : kHasStayed;
  if (state.owes_average) UnaveragedGradient::uncover(context, parameter);
  const at::Tensor& gradient = parameter.grad();
  if (!gradient.defined()) return position | kNoGradient;
  if (!state.is_sharded()) {
    const bool is_shared = !state.owes_average && state.was_averaged(gradient);
    return position | (is_shared ? kSharedGradient : kOwnGradient);
  }
  const std::shared_ptr<ShardedGradient> sharded = sharded_gradient_of(context, parameter);
  if (!sharded) return position | kOwnGradient;
  return position | (sharded->was_zeroed() ? kZeroedGradient : kSharedGradient);
}

/// Forgets a gradient that the program has cleared since its pass.
bool dropped_an_overflow(ParamState& state, bool looks) {
  const std::shared_ptr<ShardedGradient> last = state.unstepped;
  if (!last) return false;
  const at::Tensor parameter = state.parameter.lock();
  if (parameter.defined() && parameter.grad().defined() && !last->was_zeroed()) return false;
  state.unstepped = nullptr;
  return looks && !last->parts.is_finite();
}

void require_agreement(Context& context, const ParamState& state, const Tally& tally,
                       size_t number) {
  const int64_t gradients = tally.answers & kGradientAnswers;
  // A rank with no gradient of its own adds zeros, and so does one that has zeroed an ordinary one.
  const int64_t can_be_averaged =
      kOwnGradient | kNoGradient | (state.is_sharded() ? kZeroedGradient : kSharedGradient);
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

void take_in_gradient(Context& context, ParamState& state, const at::Tensor& parameter,
                      const Tally& tally) {
  at::Tensor& gradient = parameter.mutable_grad();
  const std::shared_ptr<ShardedGradient> sharded = sharded_gradient_of(context, parameter);
  if (!state.is_sharded()) {
    if (!tally.has(kOwnGradient)) return;
    state.owes_average = true;
    if (!gradient.defined()) gradient = at::zeros_like(parameter, upcast(parameter.scalar_type()));
  } else if (tally.has(kOwnGradient) || (gradient.defined() && !sharded)) {
    GradientParts parts;
    parts.has_local = true;
    if (gradient.defined() && !sharded) {
      parts.local.values = flat_view(in_layout_of(parameter, gradient, parameter.device()));
    }
    // What was made from an overflowed gradient is one too.
    if (const auto& last = state.unstepped;
        last && last->parts.shard.values.defined() && last->partition.size() == parameter.numel()) {
      parts.shard.values = last->parts.shard.true_values().mul_(0);
    }
    const auto given = state.give_gradient(context, parameter, std::move(parts));
    if (state.unstepped) state.unstepped = given;
  } else if (sharded) {
    sharded->apply_zeroing();
  }
}

SyncIntent compare_parameters(Context& context, std::string_view activity, const SyncIntent& mine) {
  uint64_t next_number = context.sharded_tensors.next_number();
  const std::vector<std::shared_ptr<ParamState>> states = context.param_registry.states();
  std::unordered_map<const ParamState*, int64_t> places;
  for (const auto& state : mine.order) places.emplace(state.get(), places.size() + 1);
  bool found_overflow = mine.found_overflow;
  std::vector<int64_t> answers;
  for (const std::shared_ptr<ParamState>& state : states) {
    found_overflow |= dropped_an_overflow(*state, mine.looks_for_overflow && !found_overflow);
    answers.push_back(answer_for(context, *state) | places[state.get()] << kPlaceShift);
  }
  answers.push_back((found_overflow ? kFoundOverflow : 0) |
                    (mine.searches_scale ? kSearchesScale : 0) |
                    (mine.has_decisions ? kHasDecisions : 0));
  answers.push_back(static_cast<int64_t>(next_number));
  answers.push_back(static_cast<int64_t>(mine.rates));

  const std::vector<int64_t> all = distributed::values_of_ranks(context, activity, answers);
  SyncIntent merged;
  std::vector<Tally> tallies(states.size());
  for (const int64_t* theirs = all.data(); theirs != all.data() + all.size();
       theirs += answers.size()) {
    for (size_t i = 0; i < states.size(); ++i) {
      tallies[i].answers |= theirs[i] & ((1 << kPlaceShift) - 1);
      if (tallies[i].place == 0) tallies[i].place = theirs[i] >> kPlaceShift;
    }
    const int64_t news = theirs[states.size()];
    merged.found_overflow |= (news & kFoundOverflow) != 0;
    merged.searches_scale |= (news & kSearchesScale) != 0;
    merged.has_decisions |= (news & kHasDecisions) != 0;
    next_number = std::max(next_number, static_cast<uint64_t>(theirs[states.size() + 1]));
    if (theirs[states.size() + 2] != answers.back()) {
      context.communication.give_up(
          "the ranks disagree: their learning rates differ.\nIf a scheduler follows a loss or a "
          "score, give it mezzo::average(value).");
    }
  }
  context.sharded_tensors.go_on_from(next_number);

  std::vector<std::shared_ptr<ParamState>> gone;
  std::vector<Placement> moved;
  std::vector<size_t> present, used;
  for (size_t i = 0; i < states.size(); ++i) {
    const Tally& tally = tallies[i];
    if (tally.answers == kIsGone) gone.push_back(states[i]);
    // A rank may keep a model for longer than the others, to evaluate it, but cannot train it.
    if (tally.has(kIsGone)) continue;
    require_agreement(context, *states[i], tally, i);
    const at::Tensor parameter = states[i]->parameter.lock();
    if (tally.has(kHasMoved)) {
      // Its type must stay, since the graph of this very pass may hold it.
      moved.push_back(
          {parameter, states[i], parameter.scalar_type(), states[i]->block->was_lowered_unasked()});
    }
    present.push_back(i);
    if (tally.place != 0) used.push_back(i);
  }
  context.param_registry.remove(gone);
  if (!moved.empty()) place_parameters(context, moved);
  for (const size_t i : present) {
    take_in_gradient(context, *states[i], states[i]->parameter.lock(), tallies[i]);
  }
  std::stable_sort(used.begin(), used.end(),
                   [&](size_t a, size_t b) { return tallies[a].place < tallies[b].place; });
  for (const size_t i : used) merged.order.push_back(states[i]);
  return merged;
}

}  // namespace

SyncIntent sync_state(Context& context, std::string_view activity, const SyncIntent& mine) {
  const compat::PlainOps plain;
  ++context.sync_counts.state_syncs;
  const size_t count_before = context.param_registry.states().size();
  SyncIntent merged = compare_parameters(context, activity, mine);
  context.sharded_tensors.sweep();
  if (context.param_registry.states().size() < count_before) release_spare_memory(context);
  return merged;
}

int64_t state_syncs_made(Context& context) { return context.sync_counts.state_syncs; }

}  // namespace mezzo::detail::zero
