#include "autocast/fusion/attention.h"

#include <ATen/Functions.h>

#include <algorithm>
#include <cmath>

#include "autocast/casts.h"
#include "autocast/context.h"
#include "autocast/fusion/fused_backward.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/operands.h"
#include "autocast/fusion/scores.h"
#include "autocast/precision/kernel_guard.h"
#include "torch_compat/node_hooks.h"
#include "torch_compat/streams.h"

namespace mezzo::detail::autocast {
namespace {

/// A truth value that the host reads later, when a GPU has long since sent it.
class LateFlag {
 public:
  void set(const at::Tensor& value) {
    on_host_ = value.to(c10::kCPU, /*non_blocking=*/true);
    if (!value.is_cpu()) sent_ = compat::event_on(compat::current_stream(value.device()));
  }

  bool is_set() const {
    if (sent_) sent_->synchronize();
    return on_host_.defined() && on_host_.item<bool>();
  }

 private:
  at::Tensor on_host_;
  std::optional<c10::Event> sent_;
};

/// The result has two histories: the fused op's, and that of the program's own ops, which have not
/// run. The second serves where the first cannot: for second derivatives, for a program that
/// wants the gradient of its scores, and for scores that have vanished beside an added mask.
class AttentionBackward final : public FusedBackward {
 public:
  AttentionBackward(std::vector<compat::NodePointer> history,
                    std::shared_ptr<LateFlag> have_vanished)
      : history_(std::move(history)), have_vanished_(std::move(have_vanished)) {}

  std::string name() const override { return "mezzo::AttentionBackward"; }

 private:
  variable_list gradients(const at::Tensor& of_result, const variable_list& saved) override {
    const auto is_observed = [](const compat::NodePointer& node) {
      return compat::is_observed(*node);
    };
    if (std::any_of(history_.begin(), history_.end(), is_observed) || have_vanished_->is_set())
      return gradients_with_graph(of_result, saved);
    return {of_result, {}};
  }

  variable_list gradients_with_graph(const at::Tensor& of_result,
                                     const variable_list& /*saved*/) override {
    return {{}, of_result};
  }

  std::vector<compat::NodePointer> history_;
  std::shared_ptr<LateFlag> have_vanished_;
};

bool is_intact(const Scores& scores) {
  const auto holds = [](const Scores::Mask& mask) { return mask.values.still_holds(); };
  // If the first product ran with gradients off, the fused op must not give it any.
  const bool has_history =
      !scores.history.empty() || !is_recorded({scores.queries.tensor, scores.keys.tensor});
  return scores.queries.still_holds() && scores.keys.still_holds() && has_history &&
         std::all_of(scores.masks.begin(), scores.masks.end(), holds);
}

/// All the masks as one that is added, with two or more dimensions. Undefined if there is none.
/// `every_fill` replaces what the program's masks write.
at::Tensor bias_for(const Scores& scores, int64_t columns,
                    std::optional<double> every_fill = std::nullopt) {
  at::Tensor bias;
  for (const auto& [mask, fill] : scores.masks) {
    if (!bias.defined()) bias = at::zeros({1, 1}, mask.tensor.options().dtype(c10::kFloat));
    bias = fill ? at::where(mask.tensor, every_fill.value_or(*fill), bias) : bias + mask.tensor;
  }
  if (!bias.defined()) return bias;
  c10::DimVector sizes(bias.sizes());
  sizes.back() = columns;
  return bias.expand(sizes);
}

at::Tensor with_heads(const at::Tensor& tensor, int64_t dim) {
  return tensor.defined() && dim == 3 && tensor.dim() == 3 ? tensor.unsqueeze(0) : tensor;
}

/// Undefined if the library's kernel is wrong for such a call.
at::Tensor run_library_attention(Context& context, const Scores& scores, const at::Tensor& queries,
                                 const at::Tensor& values, const at::Tensor& bias) {
  static const c10::OperatorHandle op =
      c10::Dispatcher::singleton().findSchemaOrThrow("aten::scaled_dot_product_attention", "");
  const int64_t dim = values.dim();
  torch::jit::Stack stack{with_heads(queries, dim), with_heads(scores.keys.tensor.mT(), dim),
                          with_heads(values, dim)};
  stack.push_back(bias.defined() ? c10::IValue(with_heads(bias, dim)) : c10::IValue());
  for (size_t i = stack.size(); i < op.schema().arguments().size(); ++i) {
    const c10::Argument& option = op.schema().arguments()[i];
    stack.push_back(option.name() == "scale" ? scores.scale : *option.default_value());
  }
  OpArguments arguments(stack.data(), stack.size());
  if (!verdict_on_whole_op(context, op, arguments).is_right) return {};
  cast_arguments(context, traits_of(op), RegionMode::lowered, arguments);
  op.callBoxed(stack);
  return dim == 3 ? stack.back().toTensor().squeeze(0) : stack.back().toTensor();
}

/// Where masks hide a whole row, its scores vanish, so the program's softmax sees the masks alone,
/// and gives NaN if they are infinite. The fused kernels would give other results.
at::Tensor attend(Context& context, const Scores& scores, const at::Tensor& values,
                  LateFlag& have_vanished) {
  const at::Tensor &queries = scores.queries.tensor, bias = bias_for(scores, values.size(-2));
  if (!bias.defined()) return run_library_attention(context, scores, queries, values, bias);
  const auto is_finite_fill = [](const Scores::Mask& mask) {
    return mask.fill && std::isfinite(*mask.fill);
  };
  const bool has_fill = std::any_of(scores.masks.begin(), scores.masks.end(), is_finite_fill);
  const at::Tensor unfilled = has_fill ? bias_for(scores, values.size(-2), -INFINITY) : bias;
  const at::Tensor highest_added = unfilled.amax(-1, /*keepdim=*/true),
                   is_hidden = highest_added.le(-1e8);
  // Asking would make the host wait for a GPU.
  if (values.is_cpu() && !is_hidden.any().item<bool>())
    return run_library_attention(context, scores, queries, values, bias);
  const auto is_added = [](const Scores::Mask& mask) { return !mask.fill; };
  if (std::any_of(scores.masks.begin(), scores.masks.end(), is_added))
    have_vanished.set(is_hidden.logical_and(highest_added.isfinite()).any());
  // The shift also keeps the differences in a row when a GPU's kernel rounds it to 16 bits.
  const at::Tensor highest = bias.amax(-1, /*keepdim=*/true);
  const at::Tensor result =
      run_library_attention(context, scores, queries.masked_fill(is_hidden, 0), values,
                            (bias - highest).masked_fill(highest.eq(-INFINITY), 0));
  return result.defined() ? result + (highest - highest).to(result.scalar_type()) : result;
}

}  // namespace

at::Tensor fused_attention(Context& context, const at::Tensor& probabilities,
                           const at::Tensor& values) {
  const Scores* found = scores_in(probabilities);
  if (found == nullptr || !found->are_probabilities || !is_intact(*found) ||
      !graph::awaits_product(probabilities) || !can_fuse(values, probabilities.device()) ||
      values.sizes() != found->keys.tensor.mT().sizes() || graph::Scope::deferring() == nullptr) {
    return {};
  }
  const Scores scores = *found;
  const auto have_vanished = std::make_shared<LateFlag>();
  const at::Tensor fused = attend(context, scores, values, *have_vanished);
  if (!fused.defined()) return {};
  at::Tensor result;
  {
    // A copy, since the fused op saves its result, and the program may write to its own.
    const c10::NoGradGuard no_grad;
    result = fused.clone(c10::MemoryFormat::Contiguous);
  }
  if (!is_recorded({probabilities, values})) return result;
  const graph::DeferProducts deferred;
  const at::Tensor as_written = at::matmul(lowered(context, probabilities, probabilities.numel()),
                                           lowered(context, values, values.numel()));
  record<AttentionBackward>(result, {fused, as_written}, scores.history, have_vanished);
  return result;
}

}  // namespace mezzo::detail::autocast
