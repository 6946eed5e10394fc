#include "torch_compat/gradient_types.h"

#include <torch/csrc/autograd/variable.h>

#include "torch_compat/version.h"

#if !MEZZO_TORCH_SINCE(2, 10)
#include <ATen/ops/empty.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>

#include <mutex>

#include "torch_compat/class_change.h"
#include "torch_compat/graph_survey.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/weak_tensor.h"
#endif

namespace mezzo::detail::compat {

#if MEZZO_TORCH_SINCE(2, 10)

void widen_gradients(const at::Tensor& leaf) { leaf.set_grad_dtype(c10::kFloat); }

void stop_widening_gradients(const at::Tensor& leaf) {
  // set_grad_dtype also updates the graphs that already exist, which the reset alone would not.
  leaf.set_grad_dtype(leaf.scalar_type());
  torch::autograd::impl::get_autograd_meta(leaf)->grad_dtype_.reset();
}

void apply_gradient_types(const std::vector<at::Tensor>& /*roots*/) {}

c10::ScalarType gradient_type(const Node& node, size_t result) {
  const auto& metadata = node.input_metadata(result);
  if (metadata.was_default_constructed()) return c10::ScalarType::Undefined;
  return metadata.grad_dtype().value_or(metadata.dtype().toScalarType());
}

void set_gradient_type(Node& node, size_t result, c10::ScalarType type) {
  node.mutable_input_metadata(result).set_grad_dtype(type);
}

#else

namespace {

using torch::autograd::AccumulateGrad;

/// LibTorch's own node keeps a first gradient as it is if it can, but else copies it into the
/// leaf's type. This one has it add such a gradient to fp32 zeros.
struct WideAccumulator final : AccumulateGrad {
  using AccumulateGrad::AccumulateGrad;

  std::string name() const override { return "torch::autograd::AccumulateGrad"; }

  Gradients apply(Gradients&& gradients) override {
    const at::Tensor& gradient = gradients.at(0);
    if (gradient.defined() && gradient.layout() == c10::kStrided && variable.requires_grad() &&
        !variable.grad().defined()) {
      const bool is_kept = !c10::GradMode::is_enabled() &&
                           gradient.use_count() <= (post_hooks().empty() ? 1U : 2U) &&
                           torch::autograd::utils::obeys_layout_contract(gradient, variable);
      if (!is_kept) variable.mutable_grad() = empty_for(gradient).zero_();
    }
    return AccumulateGrad::apply(std::move(gradients));
  }

  at::Tensor empty_for(const at::Tensor& gradient) const {
    return variable.is_non_overlapping_and_dense()
               ? gradient.new_empty_strided(variable.sizes(), variable.strides())
               : gradient.new_empty(variable.sizes());
  }
};

/// Stands in for a member of the tensors, so it belongs to the process.
struct WidenedLeaves {
  std::mutex mutex;
  WeakTensorMap<bool> leaves;
};

WidenedLeaves& widened_leaves() {
  static auto* widened = new WidenedLeaves;
  return *widened;
}

}  // namespace

void widen_gradients(const at::Tensor& leaf) {
  const std::lock_guard lock(widened_leaves().mutex);
  widened_leaves().leaves[leaf] = true;
}

void stop_widening_gradients(const at::Tensor& leaf) {
  const std::lock_guard lock(widened_leaves().mutex);
  widened_leaves().leaves.erase(leaf);
}

void apply_gradient_types(const std::vector<at::Tensor>& roots) {
  auto& [mutex, leaves] = widened_leaves();
  const std::lock_guard lock(mutex);
  if (leaves.size() == 0) return;
  static const auto* example = [] {
    const PlainOps plain;
    return new WideAccumulator(at::empty({0}));
  }();
  for (const NodePointer& node : accumulators_behind(roots)) {
    auto& accumulator = static_cast<AccumulateGrad&>(*node);
    if (leaves.find(accumulator.variable) == nullptr) continue;
    set_gradient_type(accumulator, 0, c10::kFloat);
    change_class(accumulator, *example);
  }
}

c10::ScalarType gradient_type(const Node& node, size_t result) {
  const auto& metadata = node.input_metadata(result);
  return metadata.was_default_constructed() ? c10::ScalarType::Undefined
                                            : metadata.dtype().toScalarType();
}

void set_gradient_type(Node& node, size_t result, c10::ScalarType type) {
  auto& options = const_cast<at::TensorOptions&>(node.mutable_input_metadata(result).options());
  options = options.dtype(type);
}

#endif

bool takes_gradient_of(const Node& node, c10::ScalarType type) {
  for (size_t result = 0; result < node.num_inputs(); ++result) {
    if (gradient_type(node, result) == type) return true;
  }
  return false;
}

}  // namespace mezzo::detail::compat
