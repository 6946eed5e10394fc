#include "autocast/precision/kernel_guard.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <torch/library.h>

#include "autocast/casts.h"
#include "autocast/context.h"
#include "autocast/cpu_attention.h"
#include "autocast/op_traits.h"
#include "autocast/precision/bad_kernels.h"
#include "autocast/precision/kernel_tests.h"
#include "autocast/precision/product_shape.h"
#include "env/backends.h"
#include "env/entry.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/dispatcher.h"
#include "torch_compat/op_differences.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::autocast {
namespace {

/// Hides a kernel test from profilers, and keeps autocast from changing its types.
class TestScope {
  compat::PlainOps plain_;
  compat::ExcludeKeys no_autocast_{c10::autocast_dispatch_keyset};
  at::DisableRecordFunctionGuard unrecorded_;
};

bool is_plain_dense(const at::Tensor& tensor) {
  return !tensor.defined() || (tensor.layout() == c10::kStrided && !tensor.is_nested() &&
                               (tensor.is_cpu() || tensor.is_cuda()) && !tensor._is_zerotensor() &&
                               !at::isTensorSubclassLike(tensor));
}

/// Whether the call is on plain 16-bit tensors. Any other call goes straight to LibTorch.
bool is_16_bit_call(const OpArguments& arguments) {
  const at::Tensor& first = arguments[0].toTensor();
  if (!first.defined() || !env::is_16_bit(first.scalar_type())) return false;
  const at::Tensor& second = arguments[1].isTensor() ? arguments[1].toTensor() : first;
  bool is_plain = second.defined() && second.scalar_type() == first.scalar_type();
  arguments.for_each_tensor([&](const at::Tensor& each) { is_plain &= is_plain_dense(each); });
  return is_plain;
}

bool after_straightening(OpArguments& arguments) {
  straighten_factors(arguments);
  return false;
}

/// Backward's arguments begin with the gradient, and have the bias's sizes in place of the bias.
template <size_t Input>
bool is_bad_convolution(OpArguments& arguments) {
  const ConvolutionCall call{arguments[Input].toTensor(),        arguments[Input + 1].toTensor(),
                             arguments[Input + 3].toDimVector(), arguments[Input + 4].toDimVector(),
                             arguments[Input + 5].toDimVector(), arguments[Input + 6].toBool()};
  for (size_t i = 0; Input > 0 && i <= Input + 1 && may_overrun_workspace(call); ++i) {
    arguments.set(i, arguments[i].toTensor().clone(c10::MemoryFormat::Contiguous));
  }
  return is_known_bad(call);
}

template <size_t Queries>
bool is_bad_attention(OpArguments& arguments) {
  return is_known_bad_attention(arguments[Queries].toTensor());
}

bool is_fp16_on_cpu(OpArguments& arguments) {
  const at::Tensor& first = arguments[0].toTensor();
  return first.is_cpu() && first.scalar_type() == c10::kHalf;
}

/// Runs a kernel of mezzo's in place of LibTorch's, and returns whether it did.
using OwnKernel = bool (*)(Context&, const c10::OperatorHandle&, torch::jit::Stack&);

/// Runs a 16-bit kernel, or fp32 in its place if it is wrong. `IsKnownBad` may repair the arguments
/// instead. Only the first `LowResults` results are 16-bit.
template <bool (*IsKnownBad)(OpArguments&), KernelTest Test, size_t LowResults = 3,
          OwnKernel Own = nullptr>
void run_guarded(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                 torch::jit::Stack* stack) {
  Context& context = env::entry_context<Context>();
  const auto below = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, compat::kGuardKey);
  const size_t count = op.schema().arguments().size(), returns = op.schema().returns().size();
  OpArguments arguments(stack->data() + stack->size() - count, count);
  if (!is_16_bit_call(arguments)) return op.redispatchBoxed(below, stack);

  const compat::ExcludeKeys no_rules(compat::kMezzoKeys | c10::autocast_dispatch_keyset);
  const bool is_known_to_be_bad = IsKnownBad(arguments);
  const std::vector<c10::IValue> given = torch::jit::last(*stack, count).vec();
  const at::Tensor& first = given[0].toTensor();
  const auto replace_by_fp32 = [&](size_t on_stack) {
    torch::jit::drop(*stack, on_stack);
    const at::DisableRecordFunctionGuard is_recorded_already;
    const torch::jit::Stack wide = call_in_fp32(op, given);
    for (size_t i = 0; i < wide.size(); ++i) {
      const at::Tensor& result = wide[i].toTensor();
      stack->emplace_back(result.defined() && i < LowResults ? result.to(first.scalar_type())
                                                             : result);
    }
  };
  if (is_known_to_be_bad) return replace_by_fp32(count);
  if constexpr (Own != nullptr) {
    if (Own(context, op, *stack)) return;
  }
  if constexpr (Test == nullptr) {
    op.redispatchBoxed(below, stack);
  } else {
    const Signature signature = signature_of(op, given);
    std::optional<KernelVerdict> verdict = verdict_on(context, signature);
    if (verdict && !verdict->is_right) return replace_by_fp32(count);
    op.redispatchBoxed(below, stack);
    if (!verdict && !env::is_capturing_graph(first.device())) {
      const TestScope scope;
      verdict = Test(op, given, torch::jit::last(*stack, returns));
      record_verdict(context, signature, verdict, op, given);
    }
    if (verdict && !verdict->is_right) return replace_by_fp32(returns);
    if (verdict && !verdict->order.empty()) {
      stack->back() = in_memory_order(stack->back().toTensor(), verdict->order);
    }
  }
}

template <bool (*IsKnownBad)(OpArguments&), KernelTest Test, size_t LowResults = 3,
          OwnKernel Own = nullptr>
void guard(torch::Library& library, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<
                           &run_guarded<IsKnownBad, Test, LowResults, Own>>());
  }
}

/// Other ops are made of products, which are guarded one by one.
bool has_kernel_of_its_own(const OpTraits& op, const at::Tensor& input) {
  if (op.product.kind == ProductKind::attention) return true;
  return op.product.kind == ProductKind::recurrence && op.train &&
         (input.is_cuda() || op.name == "lstm");
}

}  // namespace

void guard_kernels(Context& context) {
  [[maybe_unused]] static const auto* registration = [] {
    auto* library =
        new torch::Library(torch::Library::IMPL, "aten", compat::kGuardKey, __FILE__, __LINE__);
    guard<after_straightening, test_by_projecting>(*library, {"mm", "addmm", "bmm", "baddbmm"});
    guard<after_straightening, test_by_repeating>(*library, {"mv", "addmv", "addbmm"});
    guard<after_straightening, nullptr>(*library, {"dot"});
    guard<is_bad_convolution<0>, test_convolution>(*library, {"_convolution"});
    guard<is_bad_convolution<1>, test_convolution>(*library, {"convolution_backward"});
    guard<is_bad_attention<0>, nullptr, 1, run_own_attention>(
        *library, {"_scaled_dot_product_flash_attention_for_cpu"});
    guard<is_bad_attention<1>, nullptr, 3, run_own_attention_backward>(
        *library, {"_scaled_dot_product_flash_attention_for_cpu_backward"});
    guard<is_fp16_on_cpu, nullptr>(*library, compat::kOpsWithoutCpuFp16);
    return library;
  }();
  context.kernel_verdicts.is_guarding = true;
}

bool are_kernels_guarded(Context& context) { return context.kernel_verdicts.is_guarding; }

KernelVerdict verdict_on_whole_op(Context& context, const c10::OperatorHandle& op,
                                  const OpArguments& arguments) {
  const OpTraits& traits = traits_of(op);
  if (traits.product.is_linear()) return {};
  const at::Tensor& input = arguments[0].toTensor();
  if (!has_kernel_of_its_own(traits, input)) return {};
  std::vector<c10::IValue> given(&arguments[0], &arguments[0] + arguments.size());
  const bool wants_gradients = c10::GradMode::is_enabled();
  const Signature signature = signature_of(op, given) + (wants_gradients ? 1 : 0);
  if (const std::optional<KernelVerdict> known = verdict_on(context, signature)) return *known;
  bool is_plain = !env::is_capturing_graph(input.device()) && !compat::is_tracing();
  arguments.for_each_tensor([&](const at::Tensor& each) { is_plain &= is_plain_dense(each); });
  if (!is_plain) return {};

  const TestScope scope;
  OpArguments lowered(given.data(), given.size());
  lowered.set(*traits.dropout, 0.0);
  cast_arguments(context, traits, RegionMode::lowered, lowered);
  for (size_t i = 0; i < given.size(); ++i) {
    bool is_trained = false;
    arguments.for_each_tensor(i,
                              [&](const at::Tensor& each) { is_trained |= each.requires_grad(); });
    lowered.cast(
        i, [](const at::Tensor& each) { return each.is_floating_point(); },
        [&](const at::Tensor& each) {
          const at::Tensor values = each.is_inference() ? each.clone() : each.detach();
          return values.requires_grad_(is_trained && wants_gradients);
        });
  }
  std::optional<KernelVerdict> verdict;
  try {
    verdict = test_with_autograd(op, given);
  } catch (const c10::Error&) {  // NOLINT(bugprone-empty-catch)
    // Either the program's own call is about to throw the same error, or cuDNN has refused to
    // differentiate a layer in eval().
  }
  record_verdict(context, signature, verdict, op, given);
  return verdict.value_or(KernelVerdict());
}

}  // namespace mezzo::detail::autocast
