#include "autocast/interception.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/SmallVector.h>

#include <algorithm>
#include <unordered_set>

#include "autocast/few_row_product.h"
#include "autocast/op_arguments.h"
#include "autocast/op_traits.h"
#include "autocast/region.h"
#include "mezzo/error.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/dispatcher.h"
#include "torch_compat/per_op.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::autocast {
namespace {

enum class Access {
  values,
  shape,     ///< It makes a new tensor like its argument.
  alias,     ///< It makes a view, or asks a question. If it has to copy, it calls another op.
  zeroes,    ///< `zero_`
  rebinds,   ///< `set_`
  renorms,   ///< An embedding's `max_norm`, which writes the rows of this rank's batch.
  transfer,  ///< One of LibTorch's own collectives.
};

Access read_access(const c10::OperatorHandle& op) {
  // clang-format off
  static const std::unordered_set<std::string_view> factories{
      "aten::empty_like", "aten::full_like", "aten::ones_like", "aten::rand_like",
      "aten::randint_like", "aten::randn_like", "aten::zeros_like", "aten::new_empty",
      "aten::new_empty_strided", "aten::new_full", "aten::new_ones", "aten::new_zeros"};
  static const std::unordered_set<std::string_view> aliases{
      "aten::_has_compatible_shallow_copy_type", "aten::_unsafe_view", "aten::cudnn_is_acceptable",
      "aten::data", "aten::is_same_size", "aten::requires_grad_", "aten::result_type",
      "aten::retain_grad", "aten::size", "aten::stride", "aten::type_as", "aten::unsafe_chunk",
      "aten::unsafe_split", "aten::unsafe_split_with_sizes"};
  // clang-format on
  const std::string& name = op.schema().name();
  if (name == "aten::zero_") return Access::zeroes;
  if (name == "aten::set_") return Access::rebinds;
  if (name == "aten::embedding_renorm_") return Access::renorms;
  if (name.find("c10d") != std::string::npos) return Access::transfer;
  if (factories.count(name) != 0) return Access::shape;
  const bool is_view = traits_of(op).is_view && traits_of(op).written.empty();
  if (is_view || op.hasTag(at::Tag::inplace_view) || aliases.count(name) != 0) return Access::alias;
  return Access::values;
}

struct ProxyOperand {
  compat::ProxyOwner* owner;
  /// Keeps the owner alive, even if the op gives the tensor another storage.
  c10::Storage storage;
  bool is_written = false;
};
using ProxyOperands = c10::SmallVector<ProxyOperand, 4>;

ProxyOperands proxies_among(const OpTraits& op, const OpArguments& arguments) {
  ProxyOperands operands;
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments.for_each_tensor(i, [&](const at::Tensor& tensor) {
      compat::ProxyOwner* owner = compat::owner_of(tensor);
      if (owner == nullptr) return;
      auto* operand = std::find_if(operands.begin(), operands.end(),
                                   [&](const ProxyOperand& each) { return each.owner == owner; });
      if (operand == operands.end())
        operand = &operands.emplace_back(ProxyOperand{owner, compat::storage_as_it_is(tensor)});
      operand->is_written |= std::find(op.written.begin(), op.written.end(), i) != op.written.end();
    });
  }
  return operands;
}

bool is_left_to_rules(const OpTraits& op, c10::DispatchKeySet keys, const ProxyOperands& operands) {
  const auto is_rounded = [](const ProxyOperand& each) { return each.owner->rounded().defined(); };
  if (!keys.has_any(compat::kRegionKeys) || current_mode() != RegionMode::lowered ||
      !may_read_rounded(op) || std::none_of(operands.begin(), operands.end(), is_rounded)) {
    return false;
  }
  ask_for_rules();
  return keys.has(compat::kRegionKey);
}

/// Gives the target of `set_` an empty storage, since `set_` would ask the proxy's storage for a
/// pointer, which throws.
void leave_proxy_storage(const OpArguments& arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  if (arguments.size() > 1 && arguments[1].isTensor()) {
    const at::Tensor& source = arguments[1].toTensor();
    if (compat::is_proxy(source)) return;
    // LibTorch would take the bytes of an fp32 file for 16-bit values.
    if (source.scalar_type() != self.scalar_type()) {
      throw Error(c10::str("a ", self.scalar_type(), " weight was given the memory of a ",
                           source.scalar_type(),
                           " tensor.\nCall mezzo::load in place of torch::load."));
    }
  }
  compat::move_to_storage(self, at::empty({0}, self.options()).storage());
}

void refuse_if_it_spans_ranks(const c10::OperatorHandle& op, Access access,
                              const ProxyOperands& operands) {
  const auto spans_ranks = [](const ProxyOperand& each) { return each.owner->spans_ranks(); };
  if (std::none_of(operands.begin(), operands.end(), spans_ranks)) return;
  if (access == Access::transfer) {
    throw Error("the program sends a sharded tensor itself, with " + op.schema().name() +
                ".\nmezzo already keeps the ranks in step. Remove that, or use ZeRO stage 0.");
  }
  if (access == Access::renorms) {
    throw Error(
        "an embedding has max_norm, so each rank would rewrite other rows of it.\nRemove max_norm, "
        "and call renorm_(2, 0, max_norm) on its weight after each step.");
  }
}

void run_on_full_values(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack) {
  const compat::WithinProxyOp within;
  const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, compat::kProxyKey);
  const Access access = compat::remembered<read_access>(op);
  if (access == Access::alias) {
    op.redispatchBoxed(below, stack);
    const size_t returns = op.schema().returns().size();
    return OpArguments(stack->data() + stack->size() - returns, returns)
        .for_each_tensor(compat::watch_pointers);
  }
  const size_t count = op.schema().arguments().size();
  const OpArguments arguments(stack->data() + stack->size() - count, count);
  const OpTraits& traits = traits_of(op);
  if (current_mode() == RegionMode::lowered) {
    if (at::Tensor result = few_row_product(traits, arguments); result.defined()) {
      torch::jit::drop(*stack, count);
      return torch::jit::push(*stack, std::move(result));
    }
  }
  const ProxyOperands operands = proxies_among(traits, arguments);
  if (operands.empty() || is_left_to_rules(traits, below, operands))
    return op.redispatchBoxed(below, stack);
  refuse_if_it_spans_ranks(op, access, operands);
  if (access == Access::rebinds) {
    leave_proxy_storage(arguments);
    return op.redispatchBoxed(below, stack);
  }
  // `zero_` returns its argument, so the stack already holds the result.
  if (access == Access::zeroes && operands.front().owner->clear(arguments[0].toTensor().numel()))
    return;

  size_t acquired = 0;
  const auto release = c10::make_scope_exit([&] {
    for (size_t i = 0; i < acquired; ++i) operands[i].owner->release();
  });
  for (; access != Access::shape && acquired < operands.size(); ++acquired) {
    operands[acquired].owner->acquire();
  }
  {
    const compat::ExcludeKeys inner_ops(compat::kProxyKey);
    op.redispatchBoxed(below, stack);
  }
  for (const ProxyOperand& operand : operands) {
    if ((operand.is_written || access == Access::transfer) && access != Access::shape)
      operand.owner->commit();
  }
}

}  // namespace

void intercept_proxies() { compat::register_fallback<&run_on_full_values>(compat::kProxyKey); }

}  // namespace mezzo::detail::autocast
