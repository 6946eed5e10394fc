#include "autocast/precision/fp16_range.h"

#include <ATen/ops/aminmax.h>
#include <ATen/ops/maximum.h>
#include <ATen/ops/stack.h>
#include <c10/core/GradMode.h>

#include <algorithm>

#include "autocast/context.h"
#include "autocast/masks.h"
#include "autocast/op_traits.h"
#include "autocast/precision/exact_op.h"
#include "autocast/precision/harm_check.h"
#include "autocast/precision/samples.h"
#include "autocast/precision/shadows.h"
#include "env/backends.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::autocast {
namespace {

bool looks_at_results_on(Context& context, c10::Device device) {
  if (device.is_cpu()) return true;
  return (!c10::GradMode::is_enabled() || context.backward_passes.left_to_watch_range > 0 ||
          is_checking()) &&
         !env::is_capturing_graph(device);
}

/// Judges by the inputs alone, since a fusion may never store a linear layer's result.
bool cannot_overflow(const OpTraits& op, const std::vector<at::Tensor>& inputs) {
  const compat::PlainOps plain;
  std::vector<at::Tensor> largest;
  for (const at::Tensor& input : inputs) {
    if (!input.defined() || input.numel() == 0) continue;
    const at::Tensor values = peek(input);
    const auto [least, most] = at::aminmax(values.defined() ? values : input);
    largest.push_back(at::maximum(-least, most).to(c10::kFloat));
  }
  const size_t first = op.product.first_factor;
  if (largest.size() < first + 2) return false;
  const at::Tensor sizes = at::stack(largest).cpu();
  const auto* size = sizes.const_data_ptr<float>();
  const double terms = static_cast<double>(inputs[first].size(-1)) * size[first] * size[first + 1];
  return terms + sizes.sum().item<double>() < largest_value(c10::kHalf);
}

bool are_all_finite(const std::vector<at::Tensor>& tensors) {
  return std::all_of(tensors.begin(), tensors.end(),
                     [](const at::Tensor& each) { return !each.defined() || is_all_finite(each); });
}

}  // namespace

void run_within_range(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                      Site* site, RunOp run) {
  const OpTraits& traits = traits_of(op);
  const size_t count = op.schema().arguments().size(), returns = op.schema().returns().size();
  const std::vector<c10::IValue> given = torch::jit::last(stack, count).vec();
  std::vector<at::Tensor> inputs = tensors_among(given);
  if (!looks_at_results_on(context, inputs.front().device()) ||
      (traits.fused.run != nullptr && c10::GradMode::is_enabled() &&
       cannot_overflow(traits, inputs))) {
    return run(RegionMode::lowered, /*may_fuse=*/true);
  }
  run(RegionMode::lowered, /*may_fuse=*/false);
  const std::vector<at::Tensor> results = tensors_among(torch::jit::last(stack, returns));
  if (results.front().scalar_type() != c10::kHalf && site == nullptr) return;
  if (are_all_finite(results)) return;
  if (traits.mask) {
    const auto is_mask = [&](const at::Tensor& each) {
      return given[*traits.mask].isAliasOf(each);
    };
    inputs.erase(std::remove_if(inputs.begin(), inputs.end(), is_mask), inputs.end());
  }
  if (!are_all_finite(inputs)) return;

  torch::jit::drop(stack, returns);
  stack.insert(stack.end(), given.begin(), given.end());
  run(RegionMode::fp32, /*may_fuse=*/false);
  if (!are_all_finite(tensors_among(torch::jit::last(stack, returns)))) return;
  if (site != nullptr) {
    site->move_to_fp32("its values overflow fp16, which ends at 65504");
  } else {
    watch_range_closely(context);
  }
}

void watch_range_closely(Context& context) { context.backward_passes.left_to_watch_range = 256; }

void count_pass_for_range(Context& context) {
  if (context.backward_passes.left_to_watch_range > 0)
    --context.backward_passes.left_to_watch_range;
}

}  // namespace mezzo::detail::autocast
