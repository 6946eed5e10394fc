#include "autocast/fusion/graph/deferral.h"

#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty_strided.h>

#include "autocast/context.h"
#include "autocast/fusion/graph/call.h"
#include "autocast/fusion/graph/channels_last.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/lazy_storage.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/operands.h"
#include "autocast/op_traits.h"
#include "autocast/precision/exact_op.h"
#include "autocast/region.h"
#include "env/entry.h"
#include "torch_compat/dispatcher.h"
#include "torch_compat/per_op.h"
#include "torch_compat/raw_pointers.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast::graph {
namespace {

struct OpForm {
  const Formula* formula = nullptr;
  /// It reads no values itself.
  bool passes = false;
  /// It may return or keep an alias that its schema does not show.
  bool may_alias = false;
  /// It is the program's own, and may write arguments that its schema does not mark.
  bool is_custom = false;
  bool is_cast = false;
  LayoutUse layout = LayoutUse::as_given;
};

const Formula* formula_for(const c10::OperatorHandle& op, const OpTraits& traits) {
  static const auto* formulas = [] {
    auto* all = new Formulas;
    add_pointwise_formulas(*all);
    add_copying_formulas(*all);
    add_reduction_formulas(*all);
    add_norm_formulas(*all);
    return all;
  }();
  std::string name = traits.name;
  const bool is_in_place = name.back() == '_' && traits.written == std::vector<size_t>{0};
  if (is_in_place) name.pop_back();
  if (!is_in_place && (!traits.written.empty() || name == "copy")) return nullptr;
  std::string overload = op.schema().overload_name();
  if (name == "pow" && is_in_place && overload == "Scalar") overload = "Tensor_Scalar";
  const auto found = formulas->find(overload.empty() ? name : name + "." + overload);
  return found != formulas->end() ? &found->second : nullptr;
}

OpForm read_form(const c10::OperatorHandle& op) {
  const OpTraits& traits = traits_of(op);
  // Such an op comes here only in inference mode. Its kernel calls other ops, which come here too.
  const bool is_composite =
      op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
      !op.hasKernelForDispatchKey(c10::DispatchKey::CPU) &&
      !op.hasKernelForDispatchKey(c10::DispatchKey::CUDA);
  const bool is_custom = op.schema().name().rfind("aten::", 0) != 0;
  return {is_composite ? nullptr : formula_for(op, traits),
          is_composite || (traits.written.empty() && (traits.is_view || !reads_values(op))),
          is_custom || traits.only_reshapes || traits.name == "set_" ||
              op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd),
          is_custom,
          traits.name == "_to_copy",
          layout_use_of(op.schema())};
}

void before_writes(Scope& scope, const OpForm& form, const OpTraits& traits,
                   const OpArguments& arguments) {
  const auto protect = [&](const at::Tensor& written) {
    if (const c10::Storage& storage = compat::storage_as_it_is(written))
      scope.before_write(storage);
  };
  if (form.is_custom) arguments.for_each_tensor(protect);
  for (const size_t i : traits.written) arguments.for_each_tensor(i, protect);
  if (!traits.updates_statistics || traits.statistics.empty() ||
      !arguments[*traits.updates_statistics].toBool())
    return;
  for (const size_t i : traits.statistics) {
    arguments.for_each_tensor(i, protect);
    arguments.for_each_tensor(i, materialize);
  }
}

void store_now(const Value& value) {
  if (value) store({{value.node}});
}

bool defer(Context& context, Scope& scope, const OpForm& form, const OpArguments& arguments,
           torch::jit::Stack& stack) {
  const at::Tensor none;
  Call call(context, scope, arguments, none);
  // A small gradient's cast can share a launch with others, or join the op that reads it.
  if (form.is_cast && current_mode() == RegionMode::off) call.insist();
  const Results results = call.results_by(*form.formula);
  if (results.empty()) return false;
  torch::jit::drop(stack, arguments.size());
  for (const Value& result : results)
    stack.emplace_back(result ? tensor_for(result) : at::Tensor());
  if (call.must_run_now()) std::for_each(results.begin(), results.end(), store_now);
  return true;
}

bool covers_storage(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() &&
         tensor.numel() == compat::storage_elements(tensor);
}

/// A lazy tensor that is written whole only names another node. Any other is written by the kernel
/// that computes the pending arguments.
bool defer_write(Context& context, Scope& scope, const Formula& formula,
                 const OpArguments& arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  if (!is_ordinary_view(self) || compat::is_proxy(self)) return false;
  const bool stays_lazy = any_expression_of(self) && covers_storage(self);
  // Formulas would take it for a number, of any type and for any device.
  if (self.dim() == 0 && !stays_lazy) return false;
  bool has_pending = false, has_alias = false;
  for (size_t i = 1; i < arguments.size(); ++i) {
    arguments.for_each_tensor(i, [&](const at::Tensor& other) {
      has_pending |= is_pending(other);
      has_alias |= compat::shares_storage(other, self) && !compat::is_same_view(other, self);
    });
  }
  if (has_alias ||
      (!stays_lazy && (!has_pending || at::has_internal_overlap(self) == at::MemOverlap::Yes)))
    return false;
  if (!stays_lazy) materialize(self);
  Call call(context, scope, arguments, self);
  const Results results = call.results_by(formula);
  if (results.empty() || self.sizes() != c10::IntArrayRef(results[0].sizes) ||
      !c10::canCast(results[0].node->type, self.scalar_type())) {
    return false;
  }
  if (!stays_lazy) {
    store({result_in(self, results[0])});
    return true;
  }
  rebind(self, results[0]);
  if (call.must_run_now()) store_now(lazy_value_of(self));
  return true;
}

/// Whether a node can take over the memory of a library op's result.
bool is_private(const at::Tensor& result) {
  return result.defined() && is_ordinary_view(result) && result.numel() > 0 &&
         result.use_count() == 1 && !result.key_set().has(compat::kLazyKey) &&
         !compat::is_proxy(result) && compat::storage_as_it_is(result).use_count() == 1 &&
         compat::storage_as_it_is(result).resizable() && covers_storage(result);
}

/// Large results become stored nodes, which other nodes can read long after the scope has ended.
void adopt(Context& context, at::Tensor& result, bool is_relaid, c10::Device device) {
  const bool is_wanted =
      is_relaid ? is_node_type(result.scalar_type()) || result.scalar_type() == c10::kLong
                : is_node_type(result.scalar_type()) && is_ordinary_view(result) &&
                      context.fusions().apply(Fusion::general, result.numel());
  if (is_wanted && result.device() == device && is_private(result) &&
      !env::is_capturing_graph(device)) {
    result = tensor_over(
        result, is_relaid ? c10::contiguous_strides(result.sizes()) : Sizes(result.strides()));
  } else if (is_relaid) {
    result = result.contiguous();
  }
}

void for_each_result(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                     c10::function_ref<void(at::Tensor&)> visit) {
  for (size_t i = stack.size() - op.schema().returns().size(); i < stack.size(); ++i) {
    if (stack[i].isTensor() && stack[i].toTensor().defined()) visit(stack[i].toTensor());
  }
}

void run_now(Context& context, Scope* scope, const c10::OperatorHandle& op, const OpForm& form,
             c10::DispatchKeySet keys, OpArguments& arguments, torch::jit::Stack& stack) {
  const OpTraits& traits = traits_of(op);
  std::optional<c10::Device> device;
  bool is_large = false;
  arguments.for_each_tensor([&](const at::Tensor& tensor) {
    if (scope == nullptr || !is_ordinary_view(tensor)) return;
    device = tensor.device();
    is_large |= context.fusions().apply(Fusion::general, tensor.numel());
  });
  const bool is_relaid = scope != nullptr && relay_images(context, form.layout, arguments);
  for (const size_t i : traits.written) arguments.for_each_tensor(i, materialize);
  for (const size_t i : traits.statistics) arguments.for_each_tensor(i, materialize);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (form.may_alias) arguments.for_each_tensor(i, materialize);
    arguments.cast(
        i, [](const at::Tensor& each) { return each.key_set().has(compat::kLazyKey); },
        values_to_read);
  }
  if (is_large && traits.written.empty()) scope->settle();
  op.redispatchBoxed(keys, &stack);
  if (!device || !traits.written.empty() || form.may_alias) return;
  for_each_result(op, stack, [&](at::Tensor& result) {
    if (is_ordinary_view(result) && context.fusions().apply(Fusion::general, result.numel()))
      scope->settle();
    adopt(context, result, is_relaid && result.dim() == 4, *device);
  });
}

/// Runs an op such as dropout's `bernoulli_` on new memory, which becomes a blank tensor's node.
bool fill_blank(const c10::OperatorHandle& op, c10::DispatchKeySet keys, OpArguments& arguments,
                torch::jit::Stack& stack) {
  if (!op.hasTag(at::Tag::nondeterministic_seeded) ||
      traits_of(op).written != std::vector<size_t>{0})
    return false;
  const at::Tensor self = tensor_in(arguments[0]);
  const auto named = expression_of<NodeExpression>(self);
  if (!named || !named->node()->is_blank || !covers_storage(self)) return false;
  const at::Tensor values = at::empty_strided(self.sizes(), self.strides(), self.options());
  arguments.set(0, values);
  op.redispatchBoxed(keys, &stack);
  rebind(self, value_over(values));
  stack.back() = self;
  return true;
}

void run_or_defer(Context& context, const c10::OperatorHandle& op, const OpForm& form,
                  c10::DispatchKeySet keys, torch::jit::Stack& stack) {
  const OpTraits& traits = traits_of(op);
  const size_t count = op.schema().arguments().size();
  OpArguments arguments(stack.data() + stack.size() - count, count);
  Scope* const scope = Scope::deferring();
  const compat::ExcludeKeys inner_ops(compat::kGraphKey);
  const WithinOp within_op;
  if (scope != nullptr) scope->drop_unused_holds();
  if (Scope* watching = Scope::current()) before_writes(*watching, form, traits, arguments);
  if (scope != nullptr && form.formula != nullptr) {
    if (traits.written.empty()) {
      if (defer(context, *scope, form, arguments, stack)) return;
    } else if (defer_write(context, *scope, *form.formula, arguments)) {
      // The op's first argument is also its result.
      return torch::jit::drop(stack, count - 1);
    }
  }
  if (form.passes) return op.redispatchBoxed(keys, &stack);
  if (scope != nullptr && fill_blank(op, keys, arguments, stack)) return;
  run_now(context, scope, op, form, keys, arguments, stack);
}

void on_op(const c10::OperatorHandle& op, c10::DispatchKeySet keys, torch::jit::Stack* stack) {
  const OpForm& form = compat::remembered<read_form>(op);
  const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, compat::kGraphKey);
  if (form.passes && form.formula == nullptr) return op.redispatchBoxed(below, stack);
  Context& context = env::entry_context<Context>();
  run_or_defer(context, op, form, below, *stack);
  if (!traits_of(op).written.empty()) return;
  for_each_result(op, *stack, [&](const at::Tensor& result) { hold_if_gradient(context, result); });
}

void before_pointer(const c10::Storage& storage) {
  if (Scope* scope = Scope::current()) scope->before_write(storage);
}

}  // namespace

void register_deferral() {
  [[maybe_unused]] static const bool is_done = [] {
    compat::register_graph_kernel(on_op);
    compat::listen_for_pointers(before_pointer);
    return true;
  }();
}

}  // namespace mezzo::detail::autocast::graph
