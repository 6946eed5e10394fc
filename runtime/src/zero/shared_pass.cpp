#include "zero/shared_pass.h"

#include <c10/core/StreamGuard.h>
#include <c10/util/bit_cast.h>

#include <algorithm>
#include <unordered_set>

#include "autocast/precision/decisions.h"
#include "autocast/precision/sites.h"
#include "distributed/collectives.h"
#include "distributed/exchange.h"
#include "env/job.h"
#include "mezzo/error.h"
#include "params/model_registry.h"
#include "torch_compat/graph_survey.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/streams.h"
#include "zero/averaging.h"
#include "zero/layout.h"
#include "zero/member.h"
#include "zero/residency.h"
#include "zero/roster.h"
#include "zero/spread_gradient.h"
#include "zero/unaveraged_gradient.h"

namespace mezzo::detail {
namespace {

constexpr const char* kActivity = "is in mezzo::backward";

std::vector<std::shared_ptr<Member>> members_reached_by(const BackwardCall& call) {
  std::unordered_set<const c10::TensorImpl*> inputs;
  for (const at::Tensor& input : call.inputs) inputs.insert(input.unsafeGetTensorImpl());
  std::vector<std::shared_ptr<Member>> members;
  for (const at::Tensor& leaf : leaves_by_arrival(call.roots)) {
    const bool is_wanted = inputs.empty() || inputs.count(leaf.unsafeGetTensorImpl()) != 0;
    std::shared_ptr<Member> member = roster().find(leaf);
    if (member && is_wanted && leaf.requires_grad()) members.push_back(std::move(member));
  }
  return members;
}

bool is_deferred(const Member& member, const BackwardCall& call) {
  if (!is_distributed()) return !member.is_sharded();
  // A sum of shards is smaller than a whole gradient, which is what stage 2 is for.
  if (member.is_sharded()) return member.options.stage == 1 && call.accumulates;
  return call.may_stay_local;
}

}  // namespace

SharedPass::SharedPass(const BackwardCall& call, std::vector<at::Tensor>& leaves, PassIntent intent)
    : call_(call),
      found_overflow_(intent.found_overflow && !is_distributed()),
      searches_scale_(intent.searches_scale && !roster().in_use()) {
  if (!roster().in_use()) return;
  intent.order = members_reached_by(call);
  // A pass for an input's gradient alone is this rank's own affair.
  is_shared_ = !intent.order.empty() || call.inputs.empty();
  intent.has_decisions = site_book().has_unshared();
  const PassIntent merged = is_shared_ ? take_roll_call(kActivity, intent) : intent;
  if (is_shared_) {
    found_overflow_ = merged.found_overflow;
    searches_scale_ = merged.searches_scale;
    if (merged.has_decisions) share_decisions(kActivity);
  }

  const std::unordered_set<std::shared_ptr<Member>> mine(intent.order.begin(), intent.order.end());
  leaves.erase(std::remove_if(leaves.begin(), leaves.end(), is_sharded), leaves.end());
  std::unordered_set<const c10::TensorImpl*> listed;
  for (const at::Tensor& leaf : leaves) listed.insert(leaf.unsafeGetTensorImpl());
  for (const std::shared_ptr<Member>& member : merged.order) {
    Entry& entry = entries_.emplace_back();
    entry.member = member;
    entry.parameter = member->parameter.lock();
    entry.is_deferred = is_deferred(*member, call);
    entry.is_used_here = mine.count(member) != 0;
    if (!member->is_sharded()) {
      if (listed.count(entry.parameter.unsafeGetTensorImpl()) == 0)
        leaves.push_back(entry.parameter);
    } else if (call.creates_graph) {
      throw Error(describe_parameter(entry.parameter, 0) +
                  " is sharded, so its .grad() can have no graph.\nTake that gradient with "
                  "mezzo::grad, or use ZeRO stage 0.");
    }
  }
}

SharedPass::~SharedPass() {
  for (Entry& entry : entries_) {
    entry.member->on_gradient = nullptr;
    if (entry.gradient) {
      entry.parameter.mutable_grad() = std::move(entry.stand_in);
    } else if (entry.member->owes_average) {
      UnaveragedGradient::cover(entry.parameter);
    } else if (!entry.member->is_sharded()) {
      entry.member->note_averaged(entry.parameter.grad());
    }
  }
}

bool SharedPass::on_any_rank(bool mine) const {
  return is_shared_ ? detail::on_any_rank(kActivity, mine) : mine;
}

float SharedPass::least_of_ranks(float mine) const {
  // Positive floats are in the order of their bits.
  const std::vector<int64_t> all = values_of_ranks(kActivity, {c10::bit_cast<int32_t>(mine)});
  return c10::bit_cast<float>(static_cast<int32_t>(*std::min_element(all.begin(), all.end())));
}

void SharedPass::ignore_gradients() {
  for (Entry& entry : entries_) entry.member->on_gradient = [] {};
}

void SharedPass::start(const at::Tensor& scale, bool as_they_come) {
  if (entries_.empty()) return;
  const PlainOps plain;
  stream_ = current_stream(exchange().device());
  if (scale.defined()) factor_ = scale.reciprocal();
  std::vector<Share> shares;
  for (Entry& entry : entries_) {
    Member& member = *entry.member;
    if (member.is_sharded()) {
      entry.gradient = spread_gradient_of(entry.parameter);
      if (!entry.gradient) entry.gradient = member.give_gradient(entry.parameter);
      entry.stand_in = std::exchange(entry.parameter.mutable_grad(), at::Tensor());
      member.unstepped = entry.gradient;
    } else {
      member.owes_average = entry.is_deferred && is_distributed();
    }
    std::optional<Share> share = share_of(member, entry.parameter, scale.defined());
    if (share && !entry.is_deferred) {
      share->gradient = entry.gradient;
      share->may_stay_narrow &= !call_.may_stay_local;  // The next pass will add to it.
      entry.share = shares.size();
      shares.push_back(std::move(*share));
    }
    member.on_gradient = [this, &entry, as_they_come] {
      if (as_they_come) take(entry);
    };
  }
  reducer_.emplace(std::move(shares), factor_);
  for (Entry& entry : entries_) {
    if (as_they_come && !entry.is_used_here) take(entry);
  }
}

void SharedPass::take(Entry& entry) {
  const std::lock_guard lock(mutex_);
  const PlainOps plain;
  if (std::exchange(entry.was_taken, true)) {
    throw Error(describe_parameter(entry.parameter, 0) +
                " got a second gradient in one backward pass, after the first had left for the "
                "other ranks.\nDo not call backward from inside another, or change a model's type "
                "between forward and backward.");
  }
  // Autograd calls this on the stream of the parameter's forward op.
  c10::OptionalStreamGuard on_own_stream;
  if (const c10::Stream hooks = current_stream(stream_->device()); hooks != *stream_) {
    wait_for_stream(*stream_, hooks);
    record_stream(entry.parameter.grad(), *stream_);
    on_own_stream.reset_stream(*stream_);
  }
  at::Tensor flat;
  if (entry.gradient) {
    const at::Tensor own = std::exchange(entry.parameter.mutable_grad(), at::Tensor());
    if (own.defined()) flat = flat_view(in_layout_of(entry.parameter, own, own.device()));
  } else if (is_distributed() && can_be_sliced(entry.parameter)) {
    flat = flat_gradient_of(entry.parameter);
  }
  if (entry.is_used_here) twins_.note_gradient(flat);
  if (entry.share) reducer_->offer(*entry.share, flat);
  if (entry.gradient && entry.is_deferred) keep_local(entry, flat);
}

void SharedPass::keep_local(Entry& entry, const at::Tensor& flat) const {
  GradientParts& parts = entry.gradient->parts;
  parts.has_local = true;
  if (!flat.defined()) return;
  const at::Tensor factor = factor_.defined() ? factor_.to(flat.device()) : factor_;
  if (parts.local.values.defined()) return parts.local.add({flat, factor});
  const c10::ScalarType type = share_of(*entry.member, entry.parameter, factor.defined())->type;
  parts.local = {flat.to(type, /*non_blocking=*/false, /*copy=*/true), factor};
}

void SharedPass::finish() {
  if (!roster().in_use()) return;
  for (Entry& entry : entries_) {
    if (!entry.was_taken) take(entry);
  }
  const PlainOps plain;
  residency().end_pass();
  if (entries_.empty()) return;
  reducer_->finish();
  for (const Entry& entry : entries_) {
    if (!entry.share && !entry.is_deferred) average_alone(entry.parameter);
  }
  twins_.compare(call_.roots);
}

}  // namespace mezzo::detail
