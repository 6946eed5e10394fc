#include "region/dispatch.h"

#include <c10/core/GradMode.h>
#include <c10/util/SmallVector.h>
#include <torch/library.h>

#include "fusion/consumers.h"
#include "fusion/region_deferrals.h"
#include "recompute/replay.h"
#include "region/casts.h"
#include "region/region.h"
#include "region/scripted_backward.h"
#include "support/backends.h"
#include "support/buffer_journal.h"
#include "support/model_registry.h"

namespace mezzo::detail {
namespace {

struct BufferWrite : WrittenBuffer {
  /// For running statistics, the argument's position, and what the op was given in its place.
  std::optional<size_t> position;
  at::Tensor given;
};

using BufferWrites = c10::SmallVector<BufferWrite, 2>;

/// Drops or settles what depends on the tensors that the op writes, and lists the buffers among
/// them.
BufferWrites announce_writes(const OpTraits& op, const OpArguments& arguments) {
  BufferWrites writes;
  for (const size_t i : op.written) {
    arguments.for_each_tensor(i, [&](const at::Tensor& written) {
      settle_readers_of(written);
      thread_weight_copies().forget(written);
      if (written.requires_grad()) return;
      if (WrittenBuffer write = model_registry().buffer_behind(written); write.buffer.defined()) {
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
            weight.defined() ? weight : model_registry().buffer_behind(buffer).owner;
        writes.push_back({{buffer, owner, /*is_statistic=*/true}, i, {}});
      });
    }
  }
  if (BufferUndo* undo = BufferUndo::current()) {
    for (const BufferWrite& write : writes) undo->before_write(write.buffer);
  }
  return writes;
}

void finish_writes(const BufferWrites& writes) {
  for (const BufferWrite& write : writes) {
    // 16-bit statistics were widened for the op, which updated only the wide copy.
    if (write.position && !write.given.is_same(write.buffer)) {
      const c10::NoGradGuard no_grad;
      write.buffer.copy_(write.given);
    }
    buffer_journal().after_write(write.buffer);
  }
}

void run_with_rules(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                    torch::jit::Stack* stack) {
  const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, kRegionKey);
  RegionMode mode = current_mode();
  if (mode == RegionMode::off && in_scripted_backward()) mode = RegionMode::fp32;
  if (mode == RegionMode::off && BufferUndo::current() == nullptr)
    return op.redispatchBoxed(below, stack);

  const OpTraits& traits = traits_of(op);
  const size_t count = op.schema().arguments().size();
  OpArguments arguments(stack->data() + stack->size() - count, count);
  if (mode == RegionMode::off) {
    announce_writes(traits, arguments);
    return op.redispatchBoxed(below, stack);
  }
  if (try_fused_form(traits.fused, mode, arguments, *stack)) return;
  const bool widens_result = makes_scores(traits, arguments);
  BufferWrites writes = announce_writes(traits, arguments);
  for (const BufferWrite& write : writes) buffer_journal().before_write(write);
  cast_arguments(traits, mode, arguments);
  if (traits.rule == Rule::lower || traits.fused.run != nullptr) settle_all(arguments);
  for (BufferWrite& write : writes) {
    if (write.position) write.given = arguments[*write.position].toTensor();
  }
  // A new call, unlike a redispatch, shows profilers the types that the op really ran in.
  if (arguments.changed() || widens_result) {
    op.callBoxed(stack);
  } else {
    op.redispatchBoxed(below, stack);
  }
  finish_writes(writes);
  if (widens_result && is_16_bit(stack->back().toTensor().scalar_type())) {
    stack->back() = stack->back().toTensor().to(c10::kFloat);
  }
}

OpObserver op_observer = nullptr;

void on_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  // The rules apply to the ops that the program calls, not to those inside LibTorch's kernels.
  const c10::impl::ExcludeDispatchKeyGuard inner_ops(kRegionKey);
  if (op_observer == nullptr) return run_with_rules(op, keys, stack);
  op_observer(op, *stack, [&] { run_with_rules(op, keys, stack); });
}

}  // namespace

void register_op_rules() {
  [[maybe_unused]] static const auto* registration = [] {
    auto* library = new torch::Library(torch::Library::IMPL, "_", kRegionKey, __FILE__, __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<&on_op>());
    return library;
  }();
}

void observe_ops(OpObserver observer) {
  register_op_rules();
  op_observer = observer;
}

VisibleOps::VisibleOps(bool is_needed) {
  if (!is_needed && op_observer == nullptr) return;
  register_op_rules();
  const c10::impl::LocalDispatchKeySet keys = c10::impl::tls_local_dispatch_key_set();
  keys_.emplace(keys.included_.add(kRegionKey), keys.excluded_.remove(kRegionKey));
}

}  // namespace mezzo::detail
