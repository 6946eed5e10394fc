#include "zero/gradient_sync.h"

#include <c10/core/StreamGuard.h>
#include <c10/util/bit_cast.h>

#include <algorithm>
#include <unordered_set>

#include "autocast/precision/decisions.h"
#include "distributed/collectives.h"
#include "distributed/request.h"
#include "mezzo/error.h"
#include "params/gradient_parts.h"
#include "params/param_registry.h"
#include "params/param_state.h"
#include "torch_compat/graph_survey.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/streams.h"
#include "torch_compat/tensor_internals.h"
#include "zero/averaging.h"
#include "zero/context.h"

namespace mezzo::detail::zero {
namespace {

constexpr const char* kActivity = "is in mezzo::backward";

std::vector<std::shared_ptr<params::ParamState>> states_reached_by(Context& context,
                                                                   const BackwardCall& call) {
  std::unordered_set<const void*> inputs;
  for (const at::Tensor& input : call.inputs) inputs.insert(compat::identity_of(input));
  std::vector<std::shared_ptr<params::ParamState>> states;
  for (const at::Tensor& leaf : compat::leaves_by_arrival(call.roots)) {
    const bool is_wanted = inputs.empty() || inputs.count(compat::identity_of(leaf)) != 0;
    std::shared_ptr<params::ParamState> state = context.params.find_distributed(leaf);
    if (state && is_wanted && leaf.requires_grad()) states.push_back(std::move(state));
  }
  return states;
}

}  // namespace

GradientSync::GradientSync(Context& context, const BackwardCall& call,
                           std::vector<at::Tensor>& leaves, SyncIntent intent)
    : context_(context),
      call_(call),
      turn_(context.communication),
      found_overflow_(intent.found_overflow && !context.job.is_distributed()),
      searches_scale_(intent.searches_scale && !context.params.has_distributed()),
      duplicates_(context) {
  if (!context.params.has_distributed()) return;
  intent.order = states_reached_by(context, call);
  // A pass that asks only for gradients of non-parameters does not involve the other ranks.
  is_shared_ = !intent.order.empty() || call.inputs.empty();
  intent.has_decisions = context.all_sites.has_unshared;
  if (intent.outlook != 0) {
    // Without reads, the order of the gradients alone decides the requests.
    const uint64_t reads = context.residency.outlook();
    intent.outlook =
        reads != 0 ? distributed::digest(reads, static_cast<int64_t>(intent.outlook)) : 1;
    for (const auto& state : intent.order)
      intent.outlook = distributed::digest(intent.outlook, static_cast<int64_t>(state->number));
  }
  if (is_shared_) {
    intent.replicas = context.replicas.report();
    for (const auto& state : context.params.distributed()) distributed_storage(*state).count_pass();
  }
  const SyncIntent merged = is_shared_ ? sync_state(context, kActivity, intent) : intent;
  if (is_shared_) {
    found_overflow_ = merged.found_overflow;
    searches_scale_ = merged.searches_scale;
    if (merged.has_decisions) autocast::share_decisions(context, kActivity);
    merges_ = context.replicas.plan(merged.replicas);
    measures_ = context.early_clip.take_wish() && !call.accumulates && context.job.is_distributed();
    if (!merged.searches_scale && !duplicates_.is_undecided()) script_ = merged.outlook;
  }

  const std::unordered_set<std::shared_ptr<params::ParamState>> mine(intent.order.begin(),
                                                                     intent.order.end());
  const auto keeps_scale = [&](const at::Tensor& leaf) {
    const std::shared_ptr<params::ParamState> state = context.params.find_distributed(leaf);
    return state && !distributed_storage(*state).needs_unscaling();
  };
  std::unordered_set<const void*> listed;
  for (const at::Tensor& leaf : leaves) listed.insert(compat::identity_of(leaf));
  for (const std::shared_ptr<params::ParamState>& state : merged.order) {
    PassEntry& entry = entries_.emplace_back();
    entry.state = state;
    entry.parameter = state->parameter.lock();
    entry.stays_local = distributed_storage(*state).keeps_gradient_local(entry, call);
    entry.is_used_here = mine.count(state) != 0;
    if (listed.count(compat::identity_of(entry.parameter)) == 0) leaves.push_back(entry.parameter);
  }
  leaves.erase(std::remove_if(leaves.begin(), leaves.end(), keeps_scale), leaves.end());
}

GradientSync::~GradientSync() {
  if (is_in_script_) context_.communication.end_closed_script(/*is_complete=*/false);
  for (PassEntry& entry : entries_) {
    entry.state->on_gradient = nullptr;
    distributed_storage(*entry.state).end_pass(entry);
  }
}

bool GradientSync::on_any_rank(bool mine) const {
  return is_shared_ ? detail::distributed::on_any_rank(context_, kActivity, mine) : mine;
}

float GradientSync::least_of_ranks(float mine) const {
  // Positive floats are in the order of their bits.
  const std::vector<int64_t> all =
      distributed::values_of_ranks(context_, kActivity, {c10::bit_cast<int32_t>(mine)});
  return c10::bit_cast<float>(static_cast<int32_t>(*std::min_element(all.begin(), all.end())));
}

void GradientSync::ignore_gradients() {
  for (PassEntry& entry : entries_) entry.state->on_gradient = [] {};
}

void GradientSync::start(const at::Tensor& scale, bool as_they_come) {
  if (entries_.empty()) return;
  const compat::PlainOps plain;
  measures_ &= as_they_come;
  stream_ = compat::current_stream(context_.communication.device());
  if (scale.defined()) factor_ = scale.reciprocal();
  std::vector<ReducedGradient> reductions;
  for (PassEntry& entry : entries_) {
    params::ParamState& state = *entry.state;
    distributed_storage(state).begin_pass(entry);
    std::optional<ReducedGradient> reduction =
        reduction_of(state, entry.parameter, scale.defined());
    if (reduction && !entry.stays_local) {
      reduction->gradient = entry.gradient;
      reduction->may_stay_narrow &= !call_.may_stay_local;  // The next pass will add to it.
      entry.reducer_index = reductions.size();
      reductions.push_back(std::move(*reduction));
    }
    state.on_gradient = [this, &entry, as_they_come] {
      if (as_they_come) take(entry);
    };
  }
  if (script_ != 0 && !reductions.empty()) {
    uint64_t name =
        distributed::digest(script_, static_cast<int64_t>(merges_.digest + (measures_ ? 1 : 0)));
    for (const ReducedGradient& each : reductions) {
      name = distributed::digest(distributed::digest(name, static_cast<int64_t>(each.number)),
                                 static_cast<int64_t>(each.type));
    }
    for (const PassEntry& entry : entries_)
      name = distributed::digest(
          name, static_cast<int64_t>(2 * entry.state->number) + (entry.stays_local ? 1 : 0));
    context_.communication.begin_closed_script(name);
    is_in_script_ = true;
  }
  reducer_.emplace(context_, std::move(reductions), factor_);
  for (PassEntry& entry : entries_) {
    if (as_they_come && !entry.is_used_here) take(entry);
  }
}

void GradientSync::take(PassEntry& entry) {
  const std::lock_guard lock(mutex_);
  const compat::PlainOps plain;
  if (std::exchange(entry.was_taken, true)) {
    throw Error(params::describe_parameter(context_, entry.parameter, 0) +
                " got a second gradient in one backward pass, after the first had left for the "
                "other ranks.\nDo not call backward from inside another, or change a model's type "
                "between forward and backward.");
  }
  // Autograd calls this on the stream of the parameter's forward op.
  c10::OptionalStreamGuard on_own_stream;
  if (const c10::Stream hooks = compat::current_stream(stream_->device()); hooks != *stream_) {
    compat::wait_for_stream(*stream_, hooks);
    compat::record_stream(entry.parameter.grad(), *stream_);
    on_own_stream.reset_stream(*stream_);
  }
  const at::Tensor flat = distributed_storage(*entry.state).take_gradient(entry.parameter);
  if (entry.is_used_here) duplicates_.note_gradient(flat);
  if (entry.reducer_index) reducer_->offer(*entry.reducer_index, flat);
  if (entry.gradient && entry.stays_local) keep_local(entry, flat);
}

void GradientSync::keep_local(PassEntry& entry, const at::Tensor& flat) const {
  params::GradientParts& parts = entry.gradient->parts;
  parts.has_local = true;
  if (!flat.defined()) return;
  const at::Tensor factor = factor_.defined() ? factor_.to(flat.device()) : factor_;
  if (parts.local.values.defined()) return parts.local.add({flat, factor});
  const c10::ScalarType type = reduction_of(*entry.state, entry.parameter, factor.defined())->type;
  parts.local = {flat.to(type, /*non_blocking=*/false, /*copy=*/true), factor};
}

void GradientSync::finish() {
  if (!context_.params.has_distributed()) return;
  for (PassEntry& entry : entries_) {
    if (!entry.was_taken) take(entry);
  }
  const compat::PlainOps plain;
  context_.residency.end_pass();
  if (entries_.empty()) return context_.replicas.merge(merges_);
  reducer_->finish();
  for (const PassEntry& entry : entries_) {
    if (!entry.reducer_index && !entry.stays_local) average_alone(context_, entry.parameter);
  }
  context_.replicas.merge(merges_);
  if (measures_) {
    ShardedGradients sharded;
    for (const PassEntry& entry : entries_) {
      if (entry.gradient && !entry.gradient->parts.has_local) sharded.push_back(entry.gradient);
    }
    context_.early_clip.measure(context_, sharded);
  }
  if (std::exchange(is_in_script_, false))
    context_.communication.end_closed_script(/*is_complete=*/true);
  duplicates_.compare(call_.roots);
}

}  // namespace mezzo::detail::zero
