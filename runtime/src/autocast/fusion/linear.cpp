#include "autocast/fusion/linear.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "autocast/casts.h"
#include "autocast/context.h"
#include "autocast/fusion/fused_backward.h"
#include "autocast/fusion/fusions.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/loss_gradient.h"
#include "autocast/fusion/operands.h"
#include "autocast/fusion/product.h"
#include "autocast/fusion/weight_gradient.h"
#include "autocast/rounded_weights.h"
#include "autocast/unscaled_backward.h"
#include "env/backends.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::autocast {
namespace {

/// The node's edges lead to a 16-bit matrix, and straight to the program's own weights and bias. So
/// the gradients of those two can be fp32 from the start.
class LinearBackward final : public FusedBackward {
 public:
  enum Input { kInput, kWeights, kBias };
  /// Each is saved only if a gradient needs it.
  enum Saved { kSavedInput, kSavedWeights, kLowWeights };

  LinearBackward(const at::Tensor& weights, Context& context, bool takes_chunks)
      : fusions_(context.fusions()),
        width_(weights.size(0)),
        columns_(weights.size(1)),
        is_transposed_(weights.stride(0) == 1),
        weights_type_(weights.scalar_type()),
        takes_chunks_(takes_chunks),
        is_for_other_ranks_(context.job.is_distributed() && weights_type_ == c10::kFloat) {}

  std::string name() const override { return "mezzo::LinearBackward"; }

  void add_bias(const at::Tensor& bias) {
    if (bias.requires_grad()) set_input(kBias, bias);
  }

 private:
  variable_list gradients(const at::Tensor& of_result, const variable_list& saved) override {
    if (wants(kWeights)) warn_if_backward_is_unscaled(of_result.scalar_type());
    const auto loss = takes_chunks_ ? matrix_expression_of<LossGradient>(of_result) : nullptr;
    const int64_t step = loss ? fusions_.lines_in_chunk(loss->rows(), of_result.device()) : 0;
    if (loss && (loss->has_unstored_logits() || (step < columns_ && chunks_save_memory(*loss)))) {
      return in_chunks(*loss, step, of_result.options(), saved);
    }
    variable_list found =
        of_columns(as_matrix(of_result, columns_), saved[kSavedInput], saved[kLowWeights]);
    if (is_for_other_ranks_ && wants(kWeights) && !env::is_capturing_graph(of_result.device()))
      found[kWeights] = lazy_weight_gradient(found[kWeights]);
    return found;
  }

  variable_list gradients_with_graph(const at::Tensor& of_result,
                                     const variable_list& saved) override {
    if (wants(kWeights)) warn_if_backward_is_unscaled(of_result.scalar_type());
    const at::Tensor weights =
        wants(kInput) ? saved[kSavedWeights].to(of_result.scalar_type()) : at::Tensor();
    return of_columns(of_result.reshape({-1, columns_}), saved[kSavedInput], weights);
  }

  /// Chunks cost time. They avoid storing the logits' gradient, but hold the weights' gradient
  /// sooner and in fp32, so they pay only for many rows.
  bool chunks_save_memory(const LossGradient& loss) const {
    return !wants(kWeights) || loss.rows() >= 4 * width_;
  }

  /// The gradients that come from some of the result's columns. `weights` has only those columns.
  variable_list of_columns(const at::Tensor& gradient, const at::Tensor& input,
                           const at::Tensor& weights) const {
    variable_list found(3);
    // First, so that the sums are taken by the kernel that stores the gradient.
    if (wants(kBias)) found[kBias] = gradient.sum(0, /*keepdim=*/false, c10::kFloat);
    if (wants(kInput)) found[kInput] = gradient.mm(weights.t());
    if (wants(kWeights)) {
      // Use the parameter's layout, so that autograd can keep the gradient without a copy.
      found[kWeights] = is_transposed_ ? gradient.t().mm(input).t() : input.t().mm(gradient);
    }
    return found;
  }

  variable_list in_chunks(const LossGradient& loss, int64_t step, const at::TensorOptions& low,
                          const variable_list& saved) const {
    const at::TensorOptions wide = low.dtype(c10::kFloat);
    variable_list full(3);
    if (wants(kInput)) full[kInput] = at::zeros({loss.rows(), width_}, wide);
    if (wants(kWeights)) {
      const at::TensorOptions options = low.dtype(weights_type_);
      full[kWeights] = is_transposed_ ? at::empty({columns_, width_}, options).t()
                                      : at::empty({width_, columns_}, options);
    }
    if (wants(kBias)) full[kBias] = at::empty({columns_}, wide);
    for (int64_t first = 0; first < columns_; first += step) {
      const int64_t count = std::min(step, columns_ - first);
      const variable_list part =
          of_columns(loss.part(first, count, low.dtype().toScalarType()), saved[kSavedInput],
                     wants(kInput) ? saved[kLowWeights].narrow(1, first, count) : at::Tensor());
      if (wants(kInput)) full[kInput].add_(part[kInput]);
      if (wants(kWeights)) full[kWeights].narrow(1, first, count).copy_(part[kWeights]);
      if (wants(kBias)) full[kBias].narrow(0, first, count).copy_(part[kBias]);
    }
    return full;
  }

  Fusions fusions_;
  int64_t width_;
  int64_t columns_;
  bool is_transposed_;
  c10::ScalarType weights_type_;
  bool takes_chunks_;
  bool is_for_other_ranks_;
};

bool can_fuse_weights(Context& context, const at::Tensor& weights, c10::Device device) {
  return can_fuse(compat::is_proxy(weights) ? rounded_view_of(context, weights) : weights, device);
}

bool suits_as_bias(const at::Tensor& bias, int64_t columns, c10::Device device) {
  return can_fuse(bias, device) && bias.dim() == 1 && bias.size(0) == columns &&
         is_leaf_or_view(bias);
}

at::Tensor lowered_values(Context& context, const at::Tensor& weights) {
  const c10::NoGradGuard no_grad;
  return lowered(context, weights, weights.numel());
}

void give_bias(Context& context, const at::Tensor& bias, Product& product, LinearBackward& node) {
  const at::Tensor low = lowered_values(context, bias);
  product.add_bias(low, /*is_own=*/!low.is_same(bias));
  node.add_bias(bias);
}

}  // namespace

at::Tensor fused_linear(Context& context, const at::Tensor& input, const at::Tensor& weights,
                        const at::Tensor& bias) {
  if (input.dim() < 2 || weights.dim() != 2 || weights.numel() == 0) return {};
  const int64_t width = weights.size(0), columns = weights.size(1);
  const int64_t elements = input.numel() / width * columns;
  const bool takes_chunks = context.fusions().apply(Fusion::head, elements);
  const c10::Device device = input.device();
  if (!(takes_chunks || context.fusions().apply(Fusion::bias, elements)) || !can_fuse(input) ||
      !can_fuse_weights(context, weights, device) || input.size(-1) != width ||
      !is_leaf_or_view(weights) || (bias.defined() && !suits_as_bias(bias, columns, device)) ||
      !is_recorded({input, weights, bias}) || !context.settings().lowers_on(device)) {
    return {};
  }

  const at::Tensor matrix = lowered(context, input, input.numel()).reshape({-1, width});
  const at::Tensor values = graph::values_to_read(matrix);
  if (graph::Scope* scope = graph::Scope::deferring()) scope->settle();
  const at::Tensor low_weights = lowered_values(context, weights);
  const auto product =
      std::make_shared<Product>(context, values, low_weights, !low_weights.is_same(weights));
  c10::DimVector sizes(input.sizes());
  sizes.back() = columns;
  at::Tensor result = make_lazy(product, matrix.options(), sizes);

  auto& node =
      record<LinearBackward>(result, {matrix, weights, {}}, weights, context, takes_chunks);
  const auto needed_by = [](const at::Tensor& other, const at::Tensor& tensor) {
    return other.requires_grad() ? tensor : at::Tensor();
  };
  node.save(
      {needed_by(weights, matrix), needed_by(matrix, weights), needed_by(matrix, low_weights)});
  if (bias.defined()) give_bias(context, bias, *product, node);
  if (!owns_memory(matrix)) materialize(result);
  return result;
}

at::Tensor with_deferred_bias(Context& context, const at::Tensor& input, const at::Tensor& weights,
                              const at::Tensor& bias) {
  const auto suits = [&](const at::Tensor& each) {
    return each.is_cpu() && is_ordinary_view(each) && !compat::is_proxy(each) &&
           each.scalar_type() == input.scalar_type();
  };
  if (!bias.defined() || !suits(input) || !suits(weights) || !suits(bias) || input.dim() < 2 ||
      weights.dim() != 2 || weights.numel() == 0 || bias.sizes() != weights.sizes().slice(1) ||
      !context.fusions().apply(Fusion::bias, input.numel() / weights.size(0) * weights.size(1)) ||
      !graph::is_node_type(input.scalar_type()) || graph::Scope::deferring() == nullptr) {
    return {};
  }
  return input.matmul(weights) + bias;
}

bool fuse_bias(Context& context, const at::Tensor& result, const at::Tensor& bias) {
  const std::shared_ptr<Product> product = matrix_expression_of<Product>(result);
  if (!product || product->has_bias() || !context.fusions().apply(Fusion::bias, result.numel()) ||
      !c10::GradMode::is_enabled() || !suits_as_bias(bias, product->columns(), result.device())) {
    return false;
  }
  // A constant may be a mask, which the op rules must keep finite.
  if (!bias.requires_grad()) return false;
  // Nothing may have seen the product without its bias: no alias, no other op and no hook.
  auto* node = dynamic_cast<LinearBackward*>(result.grad_fn().get());
  if (node == nullptr || !node->is_unobserved() || has_aliases(result)) return false;
  give_bias(context, bias, *product, *node);
  compat::bump_version(result);
  return true;
}

}  // namespace mezzo::detail::autocast
