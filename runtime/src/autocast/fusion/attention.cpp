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

/// In fp32, nothing is left of a score that is added to this.
constexpr double kVanishingMask = -1e8;

/// A truth value that the host reads later, when a GPU has long since sent it.
class LateFlag {
 public:
  void set(const at::Tensor& value) {
    on_host_ = value.to(c10::kCPU, /*non_blocking=*/true);
    if (!value.is_cpu()) sent_ = compat::event_on(compat::current_stream(value.device()));
  }

  bool is_set() const {
    if (sent_) compat::wait_for_event(*sent_);
    return on_host_.defined() && on_host_.item<bool>();
  }

 private:
  at::Tensor on_host_;
  std::optional<c10::Event> sent_;
};

/// The result has two histories: the fused op's, and that of the program's own ops, which have not
/// run. The second serves where the first cannot: for second derivatives, for a program that
/// wants the gradient of its scores, and for rows that an added or infinite mask hides.
class AttentionBackward final : public FusedBackward {
 public:
  AttentionBackward(std::vector<compat::NodePointer> history,
                    std::shared_ptr<LateFlag> needs_own_gradients)
      : history_(std::move(history)), needs_own_gradients_(std::move(needs_own_gradients)) {}

  std::string name() const override { return "mezzo::AttentionBackward"; }

 private:
  variable_list gradients(const at::Tensor& of_result, const variable_list& saved) override {
    const auto is_observed = [](const compat::NodePointer& node) {
      return compat::is_observed(*node);
    };
    if (std::any_of(history_.begin(), history_.end(), is_observed) ||
        needs_own_gradients_->is_set())
      return gradients_with_graph(of_result, saved);
    return {of_result, {}};
  }

  variable_list gradients_with_graph(const at::Tensor& of_result,
                                     const variable_list& /*saved*/) override {
    return {{}, of_result};
  }

  std::vector<compat::NodePointer> history_;
  std::shared_ptr<LateFlag> needs_own_gradients_;
};

/// Whether a filled score could take a share beside one that an added mask has lowered. No mask of
/// the fused op gives that.
bool has_rival_masks(const Scores& scores) {
  const auto is_added = [](const Scores::Mask& mask) { return !mask.fill; };
  const auto is_mild = [](const Scores::Mask& mask) { return mask.fill > kVanishingMask; };
  return std::any_of(scores.masks.begin(), scores.masks.end(), is_added) &&
         std::any_of(scores.masks.begin(), scores.masks.end(), is_mild);
}

bool is_intact(const Scores& scores) {
  const auto holds = [](const Scores::Mask& mask) { return mask.values.still_holds(); };
  // If the first product ran with gradients off, the fused op must not give it any.
  const bool has_history =
      !scores.history.empty() || !is_recorded({scores.queries.tensor, scores.keys.tensor});
  return scores.queries.still_holds() && scores.keys.still_holds() && has_history &&
         std::all_of(scores.masks.begin(), scores.masks.end(), holds);
}

/// All the masks as one that is added, with two or more dimensions. `every_fill` replaces what the
/// program's masks write.
at::Tensor bias_for(const Scores& scores, std::optional<double> every_fill = std::nullopt) {
  at::Tensor bias = at::zeros({1, 1}, scores.keys.tensor.options().dtype(c10::kFloat));
  for (const auto& [mask, fill] : scores.masks)
    bias = fill ? at::where(mask.tensor, every_fill.value_or(*fill), bias) : bias + mask.tensor;
  c10::DimVector sizes(bias.sizes());
  sizes.back() = scores.keys.tensor.size(-1);
  return bias.expand(sizes);
}

/// Asking would make the host wait for a GPU, which therefore takes the general way.
bool may_have_any(const at::Tensor& truths) {
  return !truths.is_cpu() || truths.any().item<bool>();
}

/// The keys, with zeros for those that are filled over in every row. The program may have left
/// anything there, as in an unused part of a cache, and an added mask would not hide a NaN.
at::Tensor keys_in_use(const Scores& scores) {
  at::Tensor keys = scores.keys.tensor.mT();
  for (const auto& [mask, fill] : scores.masks) {
    if (!fill) continue;
    const at::Tensor is_unused = at::atleast_2d(mask.tensor).all(-2).unsqueeze(-1);
    if (may_have_any(is_unused)) keys = keys.masked_fill(is_unused, 0);
  }
  return keys;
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
  torch::jit::Stack stack{with_heads(queries, dim), with_heads(keys_in_use(scores), dim),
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
                  LateFlag& needs_own_gradients) {
  const at::Tensor& queries = scores.queries.tensor;
  if (scores.masks.empty()) return run_library_attention(context, scores, queries, values, {});
  // An infinite fill hides a score of any size, as writing over it does.
  const at::Tensor unfilled = bias_for(scores, -INFINITY);
  const at::Tensor highest_added = unfilled.amax(-1, /*keepdim=*/true),
                   is_hidden = highest_added.le(kVanishingMask);
  if (!may_have_any(is_hidden))
    return run_library_attention(context, scores, queries, values, unfilled);
  const at::Tensor bias = at::where(is_hidden, bias_for(scores), unfilled);
  const at::Tensor highest = bias.amax(-1, /*keepdim=*/true), is_nan = highest.eq(-INFINITY);
  needs_own_gradients.set(is_hidden.logical_and(highest_added.isfinite()).logical_or(is_nan).any());
  // The shift also keeps the differences in a row when a GPU's kernel rounds it to 16 bits.
  const at::Tensor result =
      run_library_attention(context, scores, queries.masked_fill(is_hidden, 0), values,
                            (bias - highest).masked_fill(is_nan, 0));
  return result.defined() ? result.masked_fill(highest.isfinite().logical_not(), NAN) : result;
}

}  // namespace

at::Tensor fused_attention(Context& context, const at::Tensor& probabilities,
                           const at::Tensor& values) {
  const Scores* found = scores_in(probabilities);
  if (found == nullptr || !found->are_probabilities || !is_intact(*found) ||
      has_rival_masks(*found) || !graph::awaits_product(probabilities) ||
      !can_fuse(values, probabilities.device()) ||
      values.sizes() != found->keys.tensor.mT().sizes() || graph::Scope::deferring() == nullptr) {
    return {};
  }
  const Scores scores = *found;
  const auto needs_own_gradients = std::make_shared<LateFlag>();
  const at::Tensor fused = attend(context, scores, values, *needs_own_gradients);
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
  record<AttentionBackward>(result, {fused, as_written}, scores.history, needs_own_gradients);
  return result;
}

}  // namespace mezzo::detail::autocast
