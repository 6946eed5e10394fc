#include "zero/registration.h"

#include <c10/util/Type.h>

#include <algorithm>
#include <cstring>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "autocast/frozen_weights.h"
#include "distributed/collectives.h"
#include "distributed/request.h"
#include "env/backends.h"
#include "mezzo/error.h"
#include "optim/fused_rule_of.h"
#include "optim/parameters.h"
#include "params/statistics.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"
#include "zero/context.h"
#include "zero/distributed_storage.h"
#include "zero/layers.h"
#include "zero/placement.h"
#include "zero/replicated_storage.h"
#include "zero/spare_buffers.h"
#include "zero/state_sync.h"

namespace mezzo::detail::zero {
namespace {

/// A new parameter is replicated until place_parameters() decides.
std::shared_ptr<params::ParamState> register_parameter(Context& context,
                                                       const at::Tensor& parameter) {
  auto state =
      context.params.add_distributed(parameter, std::make_unique<ReplicatedStorage>(context));
  compat::after_each_gradient(parameter, [weak = std::weak_ptr(state)](const at::Tensor& leaf) {
    const std::shared_ptr<params::ParamState> own = weak.lock();
    if (!own) return;
    own->on_gradient ? own->on_gradient() : distributed_storage(*own).on_foreign_gradient(leaf);
  });
  state->layer = state->number;
  context.replicas.add(parameter, Replicas::Kind::parameter);
  return state;
}

auto fields_of(const config::Zero& zero) {
  return std::tie(zero.stage, zero.offloads_optimizer, zero.offloads_parameters, zero.reduce_bucket,
                  zero.gather_bucket, zero.prefetch, zero.parameter_persistence,
                  zero.model_persistence, zero.max_live, zero.reuse_distance, zero.overlaps,
                  zero.pins_memory, zero.communication_type);
}

uint64_t digest_of_settings(const config::Zero& zero, c10::ScalarType type) {
  uint64_t key = 0;
  for (const int64_t value : {int64_t{zero.stage}, zero.parameter_persistence,
                              zero.model_persistence, static_cast<int64_t>(type)}) {
    key = distributed::digest(key, value);
  }
  return key;
}

bool registers_parameters(Context& context, const config::Zero& options) {
  if (options.stage > 0 && context.job.communicates_itself()) {
    throw Error(
        "this program has started MPI itself, so it may average or send gradients, and at ZeRO "
        "stage " +
        std::to_string(options.stage) +
        " each rank has only a shard of them.\nRemove its MPI calls, since mezzo keeps the ranks "
        "in step, or set zero_optimization.stage to 0.");
  }
  return context.job.is_distributed() || shards_parameters(context, options);
}

bool can_be_registered(const at::Tensor& parameter) {
  return parameter.is_leaf() && !parameter.is_inference() && !parameter.is_meta();
}

void copy_from_first(Context& context, std::string_view activity, uint64_t key,
                     const std::vector<at::Tensor>& all) {
  std::vector<at::Tensor> tensors;
  for (const at::Tensor& tensor : all) {
    if (tensor.layout() == c10::kStrided && !tensor.is_nested() && can_be_registered(tensor) &&
        !compat::is_proxy(tensor)) {
      tensors.push_back(tensor);
    }
  }
  const std::vector<at::Tensor> widened = context.masters.widen(tensors);
  distributed::copy_from_first_rank(context, activity, key, tensors);
  context.masters.narrow(widened);
}

/// Layers given to mezzo::shard stay fp32 until the run's precision is known.
c10::ScalarType sharded_type(Context& context, const config::Zero& options,
                             params::Priority priority) {
  if (priority == params::Priority::layer || !shards_parameters(context, options))
    return c10::kFloat;
  context.fix_precision(context.job.device().is_cpu());
  return context.settings().is_fp32() ? c10::kFloat : context.settings().low_type();
}

void assign_layers(Context& context, const torch::nn::Module& model) {
  for (const std::vector<at::Tensor>& layer : layers_of(model)) {
    std::optional<uint64_t> number;
    for (const at::Tensor& parameter : layer) {
      const auto state = parameter.defined() ? context.params.find_distributed(parameter) : nullptr;
      if (!state) continue;
      number = number.value_or(state->number);
      state->layer = *number;
    }
  }
}

uint64_t digest_of_groups(const torch::optim::Optimizer& optimizer) {
  uint64_t sum = distributed::digest(typeid(optimizer).name());
  for (const auto& group : optimizer.param_groups())
    sum = distributed::digest(sum, static_cast<int64_t>(group.params().size()));
  return sum;
}

uint64_t digest_of_rates(const torch::optim::Optimizer& optimizer) {
  uint64_t sum = 0;
  try {
    for (const auto& group : optimizer.param_groups()) {
      const double rate = group.options().get_lr() + 0.0;  // So that -0 has the bits of 0.
      int64_t bits = 0;
      std::memcpy(&bits, &rate, sizeof bits);
      sum = distributed::digest(sum, bits);
    }
  } catch (const c10::Error&) {
    return 0;  // The program's own options need not have a rate.
  }
  return sum;
}

}  // namespace

void register_model(Context& context, const torch::nn::Module& model, const config::Zero& options,
                    params::Priority priority, Lowering lowering) {
  if (!registers_parameters(context, options) && !context.params.has_distributed()) return;
  const compat::PlainOps plain;
  std::unordered_set<const void*> lowerable;
  for (const at::Tensor& parameter : params::lowerable_parameters_of(model)) {
    lowerable.insert(compat::identity_of(parameter));
  }

  std::vector<at::Tensor> to_broadcast;
  std::vector<Placement> placements;
  for (const at::Tensor& parameter : optim::distinct(model.parameters())) {
    if (!can_be_registered(parameter)) continue;
    std::shared_ptr<params::ParamState> state = context.params.find_distributed(parameter);
    if (!state && !registers_parameters(context, options)) continue;
    const bool is_new = !state;
    if (is_new) {
      autocast::join_if_split(parameter);
      state = register_parameter(context, parameter);
      to_broadcast.push_back(parameter);
    }
    const bool keeps_options = priority < state->priority;
    if (keeps_options && lowering == Lowering::unasked) continue;
    const config::Zero& wanted = keeps_options ? state->options : options;
    const bool is_asked = lowering == Lowering::asked || env::is_16_bit(parameter.scalar_type());
    // Only matrices are worth rounding unasked. Vectors are small, and meet ops in fp32.
    const bool is_lowered =
        lowerable.count(compat::identity_of(parameter)) != 0 && (is_asked || parameter.dim() > 1);
    const Placement placement{parameter, state,
                              is_lowered ? sharded_type(context, wanted, priority) : c10::kFloat,
                              !is_asked};
    const bool is_as_asked =
        !is_new && fields_of(state->options) == fields_of(wanted) && is_placed_as(placement);
    state->priority = std::max(priority, state->priority);
    if (is_as_asked) continue;
    state->options = wanted;
    placements.push_back(placement);
  }
  if (placements.empty()) return;

  if (!to_broadcast.empty()) {
    for (const at::Tensor& buffer : optim::distinct(model.buffers()))
      to_broadcast.push_back(buffer);
  }
  copy_from_first(context, "attaches a model",
                  digest_of_settings(options, sharded_type(context, options, priority)),
                  to_broadcast);
  context.replicas.add_buffers(model);
  for (const Placement& placement : placements) context.replicas.note_agreed(placement.parameter);
  assign_layers(context, model);
  place_parameters(context, placements);
  context.buffer_journal.renew_guards();
  placements.clear();
  sync_state(context, "attaches a model");
  release_spare_memory(context);
  context.replicas.trace_if_due();
}

void prepare_parameters(Context& context, std::string_view activity,
                        const std::vector<at::Tensor>& parameters, const config::Zero& options,
                        uint64_t key, uint64_t rates) {
  std::vector<at::Tensor> to_broadcast;
  std::vector<Placement> placements;
  const bool registers = registers_parameters(context, options);
  for (const at::Tensor& parameter :
       registers ? optim::distinct(parameters) : std::vector<at::Tensor>()) {
    if (!can_be_registered(parameter) || context.params.find_distributed(parameter)) continue;
    autocast::join_if_split(parameter);
    const std::shared_ptr<params::ParamState> state = register_parameter(context, parameter);
    state->options = options;
    to_broadcast.push_back(parameter);
    placements.push_back({parameter, state, parameter.scalar_type()});
  }
  if (!placements.empty()) {
    copy_from_first(context, activity, digest_of_settings(options, c10::kFloat), to_broadcast);
    place_parameters(context, placements);
  }
  SyncIntent intent;
  intent.rates = rates;
  intent.key = key;
  for (const at::Tensor& parameter :
       context.params.has_distributed() ? parameters : std::vector<at::Tensor>()) {
    const auto state = parameter.defined() ? context.params.find_distributed(parameter) : nullptr;
    if (state) intent.key = distributed::digest(intent.key, static_cast<int64_t>(state->number));
  }
  if (context.params.has_distributed()) sync_state(context, activity, intent);
}

void prepare_clip(Context& context, const std::vector<at::Tensor>& parameters,
                  const config::Zero& options, bool is_by_norm) {
  const auto is_as_left = [&](const at::Tensor& parameter) {
    const std::shared_ptr<params::ParamState> state = context.params.find_distributed(parameter);
    // Another rank may have set a gradient that this one lacks.
    const int64_t changes = kZeroedGradient | kOwnGradient | kHasMoved |
                            (parameter.requires_grad() ? int64_t{kNoGradient} : 0);
    return state && (distributed_storage(*state).status(parameter) & changes) == 0;
  };
  if (context.params.has_distributed() && is_by_norm) context.early_clip.ask();
  if (!is_by_norm || !context.early_clip.is_ready() ||
      !std::all_of(parameters.begin(), parameters.end(), is_as_left))
    prepare_parameters(context, "clips gradients", parameters, options);
}

void prepare_step(Context& context, const torch::optim::Optimizer& optimizer,
                  const config::Zero& options, bool updates) {
  if (!registers_parameters(context, options) && !context.params.has_distributed()) return;
  prepare_parameters(context, "is in a step", optim::parameters_of(optimizer), options,
                     distributed::digest(digest_of_groups(optimizer), updates ? 1 : 0),
                     digest_of_rates(optimizer));
  if (optim::with_fused_rule(optimizer, [](auto /*rule*/) { return true; })) return;
  const std::string refusal =
      "the optimizer " + c10::demangle(typeid(optimizer).name()) +
      " cannot be sharded: mezzo does not know its state, or whether it needs whole "
      "tensors.\nUse ZeRO stage 0, or Adam, AdamW, SGD, Adagrad, RMSprop, Lion or Lamb.";
  for (const at::Tensor& parameter : optim::parameters_of(optimizer))
    context.storage_of(parameter).allow_own_step(refusal);
}

}  // namespace mezzo::detail::zero
