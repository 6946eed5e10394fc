// What each op does with a lazy argument. See Note [Lazy tensors].
#include "autocast/fusion/consumers.h"

#include <ATen/core/dispatch/Dispatcher.h>

#include <string>
#include <unordered_map>

#include "autocast/context.h"
#include "autocast/fusion/embedding.h"
#include "autocast/fusion/fused_forms.h"
#include "autocast/fusion/graph/deferral.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/lazy_storage.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/linear.h"
#include "autocast/fusion/loss_gradient.h"
#include "autocast/fusion/type_changes.h"
#include "autocast/op_traits.h"
#include "autocast/region.h"
#include "env/backends.h"
#include "env/entry.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/dispatcher.h"
#include "torch_compat/hooked_tensor.h"
#include "torch_compat/per_op.h"

namespace mezzo::detail::autocast {
namespace {

enum class Use {
  values,
  view,      ///< The op makes one view, and never a copy.
  shares,    ///< `set_data` asks this before it takes the tensor's memory, with no op.
  moves,     ///< The op only picks, moves or ranks values, which it can do in 16 bits.
  scatters,  ///< The op puts a gradient among zeros.
  adds,      ///< `add_`
  sums,      ///< `add`
};

Use read_use(const c10::OperatorHandle& op) {
  static const auto* table = [] {
    auto* uses = new std::unordered_map<std::string, Use>;
    const auto add = [&](Use use, std::initializer_list<const char*> names) {
      for (const char* name : names) uses->emplace(std::string("aten::") + name, use);
    };
    // clang-format off
    add(Use::view, {
        "_reshape_alias", "_unsafe_view", "alias", "as_strided", "detach", "permute", "select.int",
        "slice.Tensor", "squeeze", "squeeze.dim", "squeeze.dims", "t", "transpose.int",
        "unsqueeze", "view"});
    // clang-format on
    add(Use::shares, {"_has_compatible_shallow_copy_type"});
    add(Use::moves, {"argmax", "argmin", "clone", "max.dim", "topk"});
    add(Use::scatters, {"select_backward", "slice_backward"});
    add(Use::adds, {"add_.Tensor"});
    add(Use::sums, {"add.Tensor"});
    return uses;
  }();
  const auto found = table->find(c10::toString(op.operator_name()));
  return found != table->end() ? found->second : Use::values;
}

/// For a lazy fp32 tensor that only stands for 16-bit values, their type: that of a cast's source,
/// or of the logits that a loss's gradient is for.
std::optional<c10::ScalarType> low_type_behind(const at::Tensor& tensor, Use use) {
  if (tensor.scalar_type() != c10::kFloat) return std::nullopt;
  std::optional<c10::ScalarType> type;
  if (const auto copied = expression_of<Copied>(tensor)) {
    type = copied->source().scalar_type();
  } else if (const auto loss =
                 use == Use::scatters ? expression_of<LossGradient>(tensor) : nullptr) {
    type = loss->logits_type();
  }
  return type && env::is_16_bit(*type) ? type : std::nullopt;
}

void run_in_16_bits(const c10::OperatorHandle& op, c10::ScalarType type, OpArguments& arguments,
                    torch::jit::Stack& stack) {
  const compat::ExcludeKeys no_rules(compat::kRegionKeys);
  arguments.set(0, narrowed(arguments[0].toTensor(), type));
  op.callBoxed(stack);
  for (size_t i = stack.size() - op.schema().returns().size(); i < stack.size(); ++i) {
    if (stack[i].toTensor().scalar_type() == type) stack[i] = widened(stack[i].toTensor());
  }
}

bool add_lazily(Context& context, const OpArguments& arguments, RegionMode mode) {
  if (!arguments[2].toScalar().equal(1)) return false;
  const at::Tensor &sum = arguments[0].toTensor(), &addend = arguments[1].toTensor();
  if (mode == RegionMode::off) return add_scattered_rows(sum, addend);
  const compat::ExcludeKeys no_rules(compat::kRegionKeys);
  return mode == RegionMode::lowered && fuse_bias(context, sum, addend);
}

void run_on_lazy(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                 torch::jit::Stack* stack) {
  Context& context = env::entry_context<Context>();
  // Keep doing what the borrowed key does for Python's tensor subclasses.
  const compat::PythonSnapshotGuard as_for_python;
  const WithinOp within_op;
  const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, compat::kLazyKey);
  const size_t count = op.schema().arguments().size();
  OpArguments arguments(stack->data() + stack->size() - count, count);
  const RegionMode mode = keys.has(compat::kRegionKey) ? current_mode() : RegionMode::off;
  switch (const Use use = compat::remembered<read_use>(op)) {
    case Use::view: {
      const at::Tensor tensor = arguments[0].toTensor();
      stack->push_back(compat::hooked_view(tensor, [&] {
        op.redispatchBoxed(below.remove(compat::kGraphKey), stack);
        return torch::jit::pop(*stack).toTensor();
      }));
      return graph::hold_if_gradient(context, stack->back().toTensor());
    }
    case Use::shares:
      arguments.for_each_tensor(materialize);
      break;
    case Use::moves:
    case Use::scatters:
      if (const auto type = low_type_behind(arguments[0].toTensor(), use)) {
        return run_in_16_bits(op, *type, arguments, *stack);
      }
      break;
    case Use::sums:
      if (!is_spent_gradient(arguments[0].toTensor())) break;
      [[fallthrough]];
    case Use::adds:
      // The op's first argument is also its result.
      if (add_lazily(context, arguments, mode)) return torch::jit::drop(*stack, count - 1);
      break;
    case Use::values: {
      // A region tries the fused form itself.
      if (mode == RegionMode::off &&
          try_fused_form(context, traits_of(op).fused, mode, arguments, *stack))
        return;
    }
  }
  // Below autograd, the op is deferred or is given the values.
  op.redispatchBoxed(below.add(compat::kGraphKey), stack);
}

}  // namespace

void register_consumers() {
  [[maybe_unused]] static const bool is_registered = [] {
    graph::register_deferral();
    compat::take_fallback(compat::kLazyKey);
    compat::register_fallback<&run_on_lazy>(compat::kLazyKey);
    return true;
  }();
}

}  // namespace mezzo::detail::autocast
