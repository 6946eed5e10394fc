#include "zero/roll_call.h"

#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <atomic>
#include <unordered_map>

#include "distributed/collectives.h"
#include "distributed/exchange.h"
#include "mezzo/autocast.h"
#include "params/model_registry.h"
#include "torch_compat/plain_ops.h"
#include "zero/layout.h"
#include "zero/placement.h"
#include "zero/roster.h"
#include "zero/spare_buffers.h"
#include "zero/spread.h"
#include "zero/spread_gradient.h"
#include "zero/unaveraged_gradient.h"

namespace mezzo::detail {
namespace {

std::atomic<int64_t> roll_calls{0};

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

int64_t answer_for(const Member& member) {
  const at::Tensor parameter = member.parameter.lock();
  if (!parameter.defined()) return kIsGone;
  const int64_t position = member.has_left_block(parameter) ? kHasMoved : kHasStayed;
  if (member.owes_average) UnaveragedGradient::uncover(parameter);
  const at::Tensor& gradient = parameter.grad();
  if (!gradient.defined()) return position | kNoGradient;
  if (!member.is_sharded()) {
    const bool is_shared = !member.owes_average && member.was_averaged(gradient);
    return position | (is_shared ? kSharedGradient : kOwnGradient);
  }
  const std::shared_ptr<SpreadGradient> spread = spread_gradient_of(parameter);
  if (!spread) return position | kOwnGradient;
  return position | (spread->was_zeroed() ? kZeroedGradient : kSharedGradient);
}

/// Forgets a gradient that the program has cleared since its pass.
bool dropped_an_overflow(Member& member, bool looks) {
  const std::shared_ptr<SpreadGradient> last = member.unstepped;
  if (!last) return false;
  const at::Tensor parameter = member.parameter.lock();
  if (parameter.defined() && parameter.grad().defined() && !last->was_zeroed()) return false;
  member.unstepped = nullptr;
  return looks && !last->parts.is_finite();
}

void require_agreement(const Member& member, const Tally& tally, size_t number) {
  const int64_t gradients = tally.answers & kGradientAnswers;
  // A rank with no gradient of its own adds zeros, and so does one that has zeroed an ordinary one.
  const int64_t can_be_averaged =
      kOwnGradient | kNoGradient | (member.is_sharded() ? kZeroedGradient : kSharedGradient);
  const bool agrees = (gradients & (gradients - 1)) == 0 ||
                      (tally.has(kOwnGradient) && (gradients & ~can_be_averaged) == 0);
  const bool moved_alike = !tally.has(kHasMoved) || !tally.has(kHasStayed);
  if (agrees && moved_alike) return;
  exchange().give_up(
      "the ranks disagree: only some have " +
      std::string(agrees ? "moved, loaded or replaced " : "cleared or set the gradient of ") +
      describe_parameter(member.parameter.lock(), number) +
      ".\nDo that on every rank. To decide alike, use mezzo::average(value).");
}

void take_in_gradient(Member& member, const at::Tensor& parameter, const Tally& tally) {
  at::Tensor& gradient = parameter.mutable_grad();
  const std::shared_ptr<SpreadGradient> spread = spread_gradient_of(parameter);
  if (!member.is_sharded()) {
    if (!tally.has(kOwnGradient)) return;
    member.owes_average = true;
    if (!gradient.defined()) gradient = at::zeros_like(parameter, upcast(parameter.scalar_type()));
  } else if (tally.has(kOwnGradient) || (gradient.defined() && !spread)) {
    GradientParts parts;
    parts.has_local = true;
    if (gradient.defined() && !spread) {
      parts.local.values = flat_view(in_layout_of(parameter, gradient, parameter.device()));
    }
    // What was made from an overflowed gradient is one too.
    if (const auto& last = member.unstepped;
        last && last->parts.slice.values.defined() && last->partition.size() == parameter.numel()) {
      parts.slice.values = last->parts.slice.true_values().mul_(0);
    }
    const auto given = member.give_gradient(parameter, std::move(parts));
    if (member.unstepped) member.unstepped = given;
  } else if (spread) {
    spread->apply_zeroing();
  }
}

PassIntent call_members(std::string_view activity, const PassIntent& mine) {
  uint64_t next_number = spreads().next_number();
  const std::vector<std::shared_ptr<Member>> members = roster().members();
  std::unordered_map<const Member*, int64_t> places;
  for (const auto& member : mine.order) places.emplace(member.get(), places.size() + 1);
  bool found_overflow = mine.found_overflow;
  std::vector<int64_t> answers;
  for (const std::shared_ptr<Member>& member : members) {
    found_overflow |= dropped_an_overflow(*member, mine.looks_for_overflow && !found_overflow);
    answers.push_back(answer_for(*member) | places[member.get()] << kPlaceShift);
  }
  answers.push_back((found_overflow ? kFoundOverflow : 0) |
                    (mine.searches_scale ? kSearchesScale : 0) |
                    (mine.has_decisions ? kHasDecisions : 0));
  answers.push_back(static_cast<int64_t>(next_number));
  answers.push_back(static_cast<int64_t>(mine.rates));

  const std::vector<int64_t> all = values_of_ranks(activity, answers);
  PassIntent merged;
  std::vector<Tally> tallies(members.size());
  for (const int64_t* theirs = all.data(); theirs != all.data() + all.size();
       theirs += answers.size()) {
    for (size_t i = 0; i < members.size(); ++i) {
      tallies[i].answers |= theirs[i] & ((1 << kPlaceShift) - 1);
      if (tallies[i].place == 0) tallies[i].place = theirs[i] >> kPlaceShift;
    }
    const int64_t news = theirs[members.size()];
    merged.found_overflow |= (news & kFoundOverflow) != 0;
    merged.searches_scale |= (news & kSearchesScale) != 0;
    merged.has_decisions |= (news & kHasDecisions) != 0;
    next_number = std::max(next_number, static_cast<uint64_t>(theirs[members.size() + 1]));
    if (theirs[members.size() + 2] != answers.back()) {
      exchange().give_up(
          "the ranks disagree: their learning rates differ.\nIf a scheduler follows a loss or a "
          "score, give it mezzo::average(value).");
    }
  }
  spreads().go_on_from(next_number);

  std::vector<std::shared_ptr<Member>> gone;
  std::vector<Placement> moved;
  std::vector<size_t> present, used;
  for (size_t i = 0; i < members.size(); ++i) {
    const Tally& tally = tallies[i];
    if (tally.answers == kIsGone) gone.push_back(members[i]);
    // A rank may keep a model for longer than the others, to evaluate it, but cannot train it.
    if (tally.has(kIsGone)) continue;
    require_agreement(*members[i], tally, i);
    const at::Tensor parameter = members[i]->parameter.lock();
    if (tally.has(kHasMoved)) {
      // Its type must stay, since the graph of this very pass may hold it.
      moved.push_back({parameter, members[i], parameter.scalar_type(),
                       members[i]->block->was_lowered_unasked()});
    }
    present.push_back(i);
    if (tally.place != 0) used.push_back(i);
  }
  roster().remove(gone);
  if (!moved.empty()) place_parameters(moved);
  for (const size_t i : present) {
    take_in_gradient(*members[i], members[i]->parameter.lock(), tallies[i]);
  }
  std::stable_sort(used.begin(), used.end(),
                   [&](size_t a, size_t b) { return tallies[a].place < tallies[b].place; });
  for (const size_t i : used) merged.order.push_back(members[i]);
  return merged;
}

}  // namespace

PassIntent take_roll_call(std::string_view activity, const PassIntent& mine) {
  const PlainOps plain;
  ++roll_calls;
  const size_t members_before = roster().members().size();
  PassIntent merged = call_members(activity, mine);
  spreads().sweep();
  if (roster().members().size() < members_before) release_spare_memory();
  return merged;
}

int64_t roll_calls_taken() { return roll_calls; }

}  // namespace mezzo::detail
