#include "autocast/dispatch.h"

#include <c10/core/GradMode.h>
#include <c10/util/SmallVector.h>

#include "autocast/activations.h"
#include "autocast/casts.h"
#include "autocast/context.h"
#include "autocast/fusion/fused_forms.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/region_lazy_tensors.h"
#include "autocast/fusion/scores.h"
#include "autocast/interception.h"
#include "autocast/op_arguments.h"
#include "autocast/op_rules.h"
#include "autocast/op_traits.h"
#include "autocast/precision/fp16_range.h"
#include "autocast/precision/lowering.h"
#include "autocast/region.h"
#include "env/backends.h"
#include "env/entry.h"
#include "params/buffer_journal.h"
#include "params/buffer_undo.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/dispatcher.h"
#include "torch_compat/proxy.h"
#include "torch_compat/scripted_backward.h"

namespace mezzo::detail::autocast {
namespace {

struct BufferWrite : params::WrittenBuffer {
  /// For running statistics, the argument's position, and what the op was given in its place.
  std::optional<size_t> position;
  at::Tensor given;
};

using BufferWrites = c10::SmallVector<BufferWrite, 2>;

/// Prepares for the op's writes: materializes the lazy tensors that read its destinations, and
/// drops 16-bit copies of them. Returns the destinations that are module buffers.
BufferWrites prepare_writes(Context& context, const OpTraits& op, const OpArguments& arguments) {
  BufferWrites writes;
  for (const size_t i : op.written) {
    arguments.for_each_tensor(i, [&](const at::Tensor& written) {
      materialize_readers_of(written);
      thread_weight_copies().forget(written);
      if (written.requires_grad()) return;
      if (params::WrittenBuffer write = context.buffer_journal.buffer_behind(written);
          write.buffer.defined()) {
        writes.push_back({std::move(write), std::nullopt, {}});
      }
    });
  }
  if (op.updates_statistics && !op.statistics.empty() &&
      arguments[*op.updates_statistics].toBool()) {
    // In every norm that keeps statistics, the weight comes second.
    const at::Tensor weight = arguments[1].isTensor() ? arguments[1].toTensor() : at::Tensor();
    for (const size_t i : op.statistics) {
      arguments.for_each_tensor(i, [&](const at::Tensor& buffer) {
        const at::Tensor owner =
            weight.defined() ? weight : context.buffer_journal.buffer_behind(buffer).owner;
        writes.push_back({{buffer, owner, /*is_statistic=*/true}, i, {}});
      });
    }
  }
  if (params::BufferUndo* undo = params::BufferUndo::current()) {
    for (const BufferWrite& write : writes) undo->before_write(write.buffer);
  }
  return writes;
}

void finish_writes(Context& context, const BufferWrites& writes) {
  for (const BufferWrite& write : writes) {
    // 16-bit statistics were widened for the op, which updated only the wide copy.
    if (write.position && !write.given.is_same(write.buffer)) {
      const c10::NoGradGuard no_grad;
      write.buffer.copy_(write.given);
    }
    context.buffer_journal.after_write(write.buffer);
  }
}

OpArguments arguments_on(torch::jit::Stack& stack, const c10::OperatorHandle& op) {
  const size_t count = op.schema().arguments().size();
  return {stack.data() + stack.size() - count, count};
}

bool has_16_bit_argument(const OpArguments& arguments) {
  return arguments.any_tensor(
      [](const at::Tensor& each) { return env::is_16_bit(each.scalar_type()); });
}

/// Whether an argument is a proxy that has no values yet. See may_read_rounded().
bool awaits_proxies(const OpArguments& arguments) {
  return arguments.any_tensor(compat::is_proxy) &&
         !compat::thread_keys().excluded_.has(compat::kProxyKey);
}

c10::DispatchKeySet below_regions(c10::DispatchKeySet keys) {
  return (keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, compat::kRegionKey))
      .remove(compat::kIdleRegionKey);
}

/// `is_derived` says that the results are 16-bit only because the region has made them so.
void note_results(const OpTraits& op, c10::ArrayRef<c10::IValue> results, bool is_derived,
                  ResultKind kind) {
  for (const c10::IValue& result : results) {
    if (!result.isTensor() || !result.toTensor().defined()) continue;
    if (is_derived) thread_activations().add(result.toTensor(), kind);
    if (!op.written.empty() && !op.only_reshapes)
      thread_activations().after_write(result.toTensor());
  }
}

void run_in_mode(Context& context, const c10::OperatorHandle& op, const OpTraits& traits,
                 c10::DispatchKeySet keys, torch::jit::Stack& stack, RegionMode mode,
                 bool may_fuse) {
  OpArguments arguments = arguments_on(stack, op);
  if (may_fuse && try_fused_form(context, traits.fused, mode, arguments, stack)) {
    if (traits.rule == Rule::lower)
      thread_activations().add(stack.back().toTensor(), ResultKind::other);
    // Without a backward pass a fusion gains only from 16 bits, so the region may stay idle.
    if (stack.back().toTensor().requires_grad()) ask_for_rules();
    return;
  }
  bool is_derived = traits.rule == Rule::lower;
  if (!traits.is_view && traits.rule != Rule::untouched && !arguments.empty()) {
    arguments.for_each_tensor(
        traits.written.empty() ? 0 : traits.written.front(),
        [&](const at::Tensor& each) { is_derived |= thread_activations().has(each); });
  }
  const ResultKind kind = result_kind_of(context, traits, arguments);
  const bool widens_result = makes_scores(traits, arguments);
  BufferWrites writes = prepare_writes(context, traits, arguments);
  for (const BufferWrite& write : writes) context.buffer_journal.before_write(write);
  cast_arguments(context, traits, mode, arguments);
  for (BufferWrite& write : writes) {
    if (write.position) write.given = arguments[*write.position].toTensor();
  }
  if (!try_fused_form(context, {traits.fused.run_after_casts}, mode, arguments, stack)) {
    // A new call, unlike a redispatch, shows profilers the types that the op really ran in.
    if (arguments.changed() || widens_result ||
        (may_read_rounded(traits) && awaits_proxies(arguments))) {
      op.callBoxed(stack);
    } else {
      op.redispatchBoxed(below_regions(keys), &stack);
    }
  }
  finish_writes(context, writes);
  if (widens_result && env::is_16_bit(stack.back().toTensor().scalar_type())) {
    stack.back() = stack.back().toTensor().to(c10::kFloat);
  }
  note_results(traits, torch::jit::last(stack, op.schema().returns().size()), is_derived, kind);
}

/// TorchScript's `fork` and `at::launch` hand a region's keys and its 16-bit tensors to a thread
/// that has no region.
bool works_for_another_thread(const Context& context) {
  return region_depth() == 0 && !compat::is_in_backward_pass() && context.region_threads.any();
}

void run_with_rules(Context& context, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack& stack) {
  RegionMode mode = current_mode();
  if (mode == RegionMode::off &&
      (compat::in_scripted_backward() || works_for_another_thread(context))) {
    mode = RegionMode::fp32;
  }
  if (mode == RegionMode::off) {
    if (params::BufferUndo::current() != nullptr)
      prepare_writes(context, traits_of(op), arguments_on(stack, op));
    return op.redispatchBoxed(below_regions(keys), &stack);
  }
  const OpTraits& traits = traits_of(op);
  const bool meets_16_bits = has_16_bit_argument(arguments_on(stack, op));
  if (meets_16_bits) note_16_bit_argument();
  const auto run = [&](RegionMode chosen, bool may_fuse) {
    run_in_mode(context, op, traits, keys, stack, chosen, may_fuse);
  };
  if (mode != RegionMode::lowered) return run(mode, /*may_fuse=*/true);
  ScoresStep step(context, traits, arguments_on(stack, op));
  if (traits.rule == Rule::lower && traits.written.empty()) {
    std::optional<graph::DeferProducts> deferred;
    if (step.begins_scores()) deferred.emplace();
    run_product(context, op, stack, run);
  } else if (traits.rule == Rule::arithmetic && traits.written.empty() && meets_16_bits &&
             context.settings().scales_loss() && !context.settings().lowers_all) {
    run_within_range(context, op, stack, /*site=*/nullptr, run);
  } else {
    run(mode, /*may_fuse=*/true);
  }
  step.finish(stack);
}

void on_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  Context& context = env::entry_context<Context>();
  // The rules apply to the ops that the program calls, not to those inside LibTorch's kernels.
  const compat::ExcludeKeys inner_ops(compat::kRegionKeys);
  if (!context.observers.on_op) return run_with_rules(context, op, keys, *stack);
  context.observers.on_op(context, op, *stack, [&] { run_with_rules(context, op, keys, *stack); });
}

}  // namespace

void run_in_idle_region(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack) {
  Context& context = env::entry_context<Context>();
  const OpTraits& traits = traits_of(op);
  const OpArguments arguments = arguments_on(*stack, op);
  const bool is_product = traits.rule == Rule::lower && traits.written.empty();
  const bool needs_rules =
      current_mode() != RegionMode::off &&
      (has_16_bit_argument(arguments) || (is_product && current_mode() == RegionMode::lowered &&
                                          could_gain(context, traits, arguments)));
  const compat::ExcludeKeys inner_ops(compat::kRegionKeys);
  if (needs_rules) {
    ask_for_rules();
    run_with_rules(context, op, keys, *stack);
    for (size_t i = stack->size() - op.schema().returns().size(); is_product && i < stack->size();
         ++i) {
      (*stack)[i] = (*stack)[i].toTensor().to(upcast((*stack)[i].toTensor().scalar_type()));
    }
    return;
  }
  const bool may_write_buffer =
      !is_product && current_mode() != RegionMode::off &&
      (context.buffer_journal.has_buffers() || !traits.statistics.empty());
  if (!may_write_buffer) return op.redispatchBoxed(below_regions(keys), stack);
  run_in_mode(context, op, traits, keys, *stack, RegionMode::fp32, /*may_fuse=*/false);
}

void register_op_rules() { compat::register_fallback<&on_op>(compat::kRegionKey); }

VisibleOps::VisibleOps(Context& context, bool is_needed) {
  if (!is_needed && !context.observers.on_op) return;
  register_op_rules();
  const compat::ThreadKeys keys = compat::thread_keys();
  keys_.emplace(keys.included_.add(compat::kRegionKey), keys.excluded_.remove(compat::kRegionKey));
}

}  // namespace mezzo::detail::autocast
