#include "zero/interception.h"

#include <ATen/ops/empty.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/SmallVector.h>
#include <torch/library.h>

#include <algorithm>
#include <unordered_set>

#include "autocast/op_arguments.h"
#include "autocast/op_traits.h"
#include "autocast/region.h"
#include "env/entry.h"
#include "mezzo/error.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/per_op.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"
#include "zero/context.h"
#include "zero/sharded_tensor.h"

namespace mezzo::detail::zero {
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
  const bool is_view = autocast::traits_of(op).is_view && autocast::traits_of(op).written.empty();
  if (is_view || op.hasTag(at::Tag::inplace_view) || aliases.count(name) != 0) return Access::alias;
  return Access::values;
}

struct Operand {
  std::shared_ptr<ShardedTensor> sharded;
  bool is_written = false;
};
using Operands = c10::SmallVector<Operand, 4>;

Operands operands_of(Context& context, const c10::OperatorHandle& op,
                     const autocast::OpArguments& arguments) {
  const std::vector<size_t>& written = autocast::traits_of(op).written;
  Operands operands;
  for (size_t i = 0; i < arguments.size(); ++i) {
    arguments.for_each_tensor(i, [&](const at::Tensor& tensor) {
      std::shared_ptr<ShardedTensor> sharded = context.sharded_tensors.behind(tensor);
      if (!sharded) return;
      auto* operand = std::find_if(operands.begin(), operands.end(),
                                   [&](const Operand& each) { return each.sharded == sharded; });
      if (operand == operands.end()) operand = &operands.emplace_back(Operand{std::move(sharded)});
      operand->is_written |= std::find(written.begin(), written.end(), i) != written.end();
    });
  }
  return operands;
}

/// Whether code that expects fp32 weights, with no region to cast for it, has met 16-bit ones.
bool needs_widening(const Operands& operands) {
  if (autocast::current_mode() != RegionMode::off || compat::is_in_backward_pass()) {
    return false;
  }
  const auto is_lowered = [](const Operand& each) { return each.sharded->was_lowered_unasked(); };
  return std::any_of(operands.begin(), operands.end(), is_lowered);
}

/// Gives the target of `set_` an empty storage, since `set_` would ask the proxy's storage for a
/// pointer, which throws.
void leave_unsharded_storage(const autocast::OpArguments& arguments) {
  const at::Tensor& self = arguments[0].toTensor();
  if (arguments.size() > 1 && arguments[1].isTensor()) {
    const at::Tensor& source = arguments[1].toTensor();
    if (compat::is_proxy(source)) return;
    // LibTorch would take the bytes of an fp32 file for 16-bit values.
    if (source.scalar_type() != self.scalar_type()) {
      throw Error(
          "a sharded model has 16-bit weights, and was given the memory of a tensor of another "
          "type.\nCall mezzo::load in place of torch::load.");
    }
  }
  compat::replace_storage(self, at::empty({0}, self.options()).storage());
}

void run_on_full_values(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                        torch::jit::Stack* stack) {
  Context& context = env::entry_context<Context>();
  const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, compat::kProxyKey);
  const Access access = compat::remembered<read_access>(op);
  if (access == Access::alias) return op.redispatchBoxed(below, stack);
  const size_t count = op.schema().arguments().size();
  const autocast::OpArguments arguments(stack->data() + stack->size() - count, count);
  const Operands operands = operands_of(context, op, arguments);
  if (operands.empty()) return op.redispatchBoxed(below, stack);
  if (access == Access::transfer) {
    throw Error("the program sends a sharded tensor itself, with " + op.schema().name() +
                ".\nmezzo already keeps the ranks in step. Remove that, or use ZeRO stage 0.");
  }
  if (access == Access::renorms && context.job.is_distributed()) {
    throw Error(
        "an embedding has max_norm, so each rank would rewrite other rows of it.\nRemove max_norm, "
        "and call renorm_(2, 0, max_norm) on its weight after each step.");
  }
  if (access == Access::rebinds) {
    leave_unsharded_storage(arguments);
    return op.redispatchBoxed(below, stack);
  }
  // `zero_` returns its argument, so the stack already holds the result.
  if (access == Access::zeroes) {
    ShardedTensor& sharded = *operands.front().sharded;
    if (arguments[0].toTensor().numel() == sharded.unsharded().size() && sharded.clear()) return;
  }

  size_t acquired = 0;
  const auto release = c10::make_scope_exit([&] {
    for (size_t i = 0; i < acquired; ++i) operands[i].sharded->release();
  });
  for (; access != Access::shape && acquired < operands.size(); ++acquired) {
    operands[acquired].sharded->acquire();
  }
  {
    const compat::ExcludeKeys inner_ops(compat::kProxyKey);
    if (needs_widening(operands)) {
      const autocast::Region in_fp32(context, RegionMode::fp32);
      op.callBoxed(stack);
    } else {
      op.redispatchBoxed(below, stack);
    }
  }
  for (const Operand& operand : operands) {
    if (operand.is_written && access != Access::shape) operand.sharded->commit();
  }
}

}  // namespace

void intercept_proxies() {
  [[maybe_unused]] static const auto* registration = [] {
    auto* library =
        new torch::Library(torch::Library::IMPL, "_", compat::kProxyKey, __FILE__, __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_full_values>());
    return library;
  }();
}

}  // namespace mezzo::detail::zero
