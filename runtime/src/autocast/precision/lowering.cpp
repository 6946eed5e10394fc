#include "autocast/precision/lowering.h"

#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/record_function.h>

#include "autocast/context.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/precision/gradient_watch.h"
#include "autocast/precision/harm_check.h"
#include "autocast/precision/kernel_guard.h"
#include "autocast/precision/kernel_verdicts.h"
#include "autocast/precision/product_shape.h"
#include "autocast/precision/samples.h"
#include "autocast/precision/sites.h"
#include "autocast/precision/worth.h"
#include "autocast/region.h"
#include "env/backends.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/dispatcher.h"
#include "torch_compat/proxy.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

thread_local int64_t lowerings = 0;

bool can_be_lowered(Context& context, const OpArguments& arguments,
                    std::optional<c10::Device>& device, bool& is_nested) {
  bool suits = true;
  arguments.for_each_tensor([&](const at::Tensor& tensor) {
    if (tensor.is_complex()) suits = false;
    if (!tensor.is_floating_point()) return;
    device = tensor.device();
    is_nested |= tensor.is_nested();
    suits &= upcast(tensor.scalar_type()) == c10::kFloat && tensor.layout() == c10::kStrided &&
             context.settings().lowers_on(*device);
  });
  return suits && device;
}

bool can_be_checked(const OpArguments& arguments) {
  bool can = !compat::is_tracing();
  arguments.for_each_tensor([&](const at::Tensor& tensor) {
    can &= !at::isTensorSubclassLike(tensor) && !env::is_capturing_graph(tensor.device());
  });
  return can;
}

bool is_first_product() {
  return thread_site_cursor().layers + thread_site_cursor().products_since_layer == 1;
}

void note_input_of(Site& site, const OpTraits& op, const OpArguments& arguments) {
  const c10::IValue& first = arguments[op.product.first_factor];
  if (!first.isTensor()) return;
  const at::Tensor& input = first.toTensor();
  // Sampling would stall a GPU that is training. There the loss trigger notices new data instead.
  const bool is_cheap = input.is_cpu() || !c10::GradMode::is_enabled();
  if (!is_cheap || compat::is_weight(input) || compat::is_proxy(input) ||
      (graph::is_pending(input) && input.requires_grad()) ||
      !input.is_non_overlapping_and_dense() || !can_be_checked(arguments)) {
    return;
  }
  const at::DisableRecordFunctionGuard unrecorded;
  const std::vector<float> sample = sample_of(graph::values_to_read(input), 256);
  site.note_input(deviation_of(sample, sample).square);
}

void run_at_site(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                 const OpArguments& arguments, RunOp run) {
  if (context.lowering_ban.scopes > 0) {
    std::call_once(context.lowering_ban.announced, [&] {
      if (context.job.is_main_rank())
        std::fprintf(stderr, "mezzo: %s\n", context.lowering_ban.reason.load());
    });
    return run(RegionMode::fp32, /*may_fuse=*/false);
  }
  const OpTraits& traits = traits_of(op);
  end_lapsed_check(context);
  Site& site = site_of(context, traits.name, arguments);
  const bool is_recomputed = compat::is_in_backward_pass();
  if (!is_recomputed && is_first_product()) note_input_of(site, traits, arguments);
  const Site::Call call = site.begin_call(/*counts=*/!is_recomputed);
  if (call == Site::Call::in_fp32) return run(RegionMode::fp32, /*may_fuse=*/false);

  const bool is_due = call == Site::Call::due_for_check && can_be_checked(arguments);
  run_lowered_product(context, op, stack, {&site, traits.product.shape_of(arguments)}, is_due, [&] {
    // A check may call this a second time.
    if (is_checking() && site.is_in_fp32()) return run(RegionMode::fp32, /*may_fuse=*/false);
    if (!context.settings().scales_loss()) return run(RegionMode::lowered, /*may_fuse=*/true);
    run_within_range(context, op, stack, &site, run);
    watch_gradient(context, torch::jit::peek(stack, 0, op.schema().returns().size()).toTensor(),
                   site);
  });
}

}  // namespace

bool could_gain(Context& context, const OpTraits& op, const OpArguments& arguments) {
  std::optional<c10::Device> device;
  bool is_nested = false;
  if (!can_be_lowered(context, arguments, device, is_nested)) return false;
  // A nested tensor has no shape to go by, and cannot be checked.
  if (is_nested) return context.settings().lowers_all;
  const ProductShape shape = op.product.shape_of(arguments);
  return shape.multiplies &&
         (context.settings().lowers_all || is_worth_lowering(context, shape, arguments, *device));
}

void run_product(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                 RunOp run) {
  const size_t count = op.schema().arguments().size(), returns = op.schema().returns().size();
  const OpArguments arguments(stack.data() + stack.size() - count, count);
  if (!could_gain(context, traits_of(op), arguments))
    return run(RegionMode::fp32, /*may_fuse=*/false);
  guard_kernels(context);
  note_lowering();

  const auto run_if_right = [&](RegionMode mode, bool may_fuse) {
    if (mode == RegionMode::fp32) return run(mode, may_fuse);
    const KernelVerdict verdict = verdict_on_whole_op(context, op, arguments);
    lowerings += verdict.is_right ? 1 : 0;
    run(verdict.is_right ? mode : RegionMode::fp32, may_fuse);
    if (verdict.order.empty()) return;
    c10::IValue& result = torch::jit::peek(stack, 0, returns);
    result = in_memory_order(result.toTensor(), verdict.order);
  };
  if (context.settings().lowers_all) return run_if_right(RegionMode::lowered, /*may_fuse=*/true);
  run_at_site(context, op, stack, arguments, run_if_right);
}

int64_t thread_lowerings() { return lowerings; }

WithoutLowering::WithoutLowering(Context& context, const char* reason) : context_(context) {
  context.lowering_ban.reason = reason;
  ++context.lowering_ban.scopes;
}

WithoutLowering::~WithoutLowering() { --context_.lowering_ban.scopes; }

}  // namespace mezzo::detail::autocast
