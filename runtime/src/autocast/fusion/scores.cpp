#include "autocast/fusion/scores.h"

#include <ATen/ExpandUtils.h>

#include <algorithm>
#include <cmath>

#include "autocast/context.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/fusion/operands.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

/// The fused kernels take no larger head.
constexpr int64_t kLargestHead = 256;
/// Beside a score, a fill this low has a probability of 0, so it can be added instead of written.
constexpr double kHighestFill = -1e4;

struct FollowedScores {
  compat::WeakTensor tensor;
  int64_t version;
  const c10::StorageImpl* storage;
  Scores scores;
};

thread_local std::vector<FollowedScores> followed_scores;

bool is_first_product(Context& context, const OpTraits& op, const OpArguments& arguments) {
  if ((op.name != "matmul" && op.name != "bmm") || !op.written.empty() || arguments.size() != 2)
    return false;
  const at::Tensor &queries = arguments[0].toTensor(), &keys = arguments[1].toTensor();
  const int64_t dim = queries.dim();
  return (dim == 3 || dim == 4) && keys.dim() == dim && can_fuse(queries) &&
         can_fuse(keys, queries.device()) &&
         queries.sizes().slice(0, dim - 2) == keys.sizes().slice(0, dim - 2) &&
         keys.stride(-2) == 1 && queries.size(-1) > 1 && queries.size(-1) <= kLargestHead &&
         context.fusions().apply(Fusion::attention,
                                 queries.numel() / queries.size(-1) * keys.size(-1)) &&
         graph::Scope::deferring() != nullptr;
}

bool depends_on(const FollowedScores& followed, const at::Tensor& written) {
  const Scores& scores = followed.scores;
  const auto is_written = [&](const Unwritten& input) {
    return compat::shares_storage(input.tensor, written);
  };
  return followed.storage == compat::identity_of(compat::storage_as_it_is(written)) ||
         is_written(scores.queries) || is_written(scores.keys) ||
         std::any_of(scores.masks.begin(), scores.masks.end(),
                     [&](const Scores::Mask& mask) { return is_written(mask.values); });
}

void forget_scores_if(c10::function_ref<bool(const FollowedScores&)> is_outdated) {
  followed_scores.erase(std::remove_if(followed_scores.begin(), followed_scores.end(), is_outdated),
                        followed_scores.end());
}

/// A number, or a tensor that stands for one.
std::optional<double> constant_in(const c10::IValue& argument) {
  if (argument.isDouble() || argument.isInt()) return argument.toScalar().toDouble();
  const at::Tensor tensor = tensor_in(argument);
  const bool is_number = tensor.defined() && tensor.dim() == 0 && tensor.is_cpu() &&
                         !tensor.requires_grad() && !tensor.is_complex();
  return is_number ? std::optional(tensor.item<double>()) : std::nullopt;
}

bool is_mask_for(const at::Tensor& scores, const at::Tensor& mask) {
  return mask.defined() && mask.device() == scores.device() && is_ordinary_view(mask) &&
         !mask.is_inference() && !mask.requires_grad() &&
         at::is_expandable_to(mask.sizes(), scores.sizes());
}

/// Applies the op to `scores`, which `input` holds. Returns false if attention has no such step.
bool take_step(const OpTraits& op, const OpArguments& arguments, const at::Tensor& input,
               Scores& scores) {
  std::string_view name = op.name;
  if (name.back() == '_') name.remove_suffix(1);
  if (name == "to" || name == "type_as" || name == "contiguous") return true;
  if (scores.are_probabilities) return false;
  if (name == "softmax") {
    return scores.are_probabilities =
               arguments[1].isInt() &&
               (arguments[1].toInt() == -1 || arguments[1].toInt() == input.dim() - 1);
  }
  if ((name == "mul" || name == "div") && arguments.size() == 2 && scores.masks.empty()) {
    const double factor = constant_in(arguments[1]).value_or(0);
    scores.scale *= name == "mul" ? factor : 1 / factor;
    return scores.scale > 0 && std::isfinite(scores.scale);
  }
  if (name != "add" && name != "masked_fill") return false;
  const at::Tensor mask = tensor_in(arguments[1]);
  const double number = constant_in(arguments[2]).value_or(0);
  if (!is_mask_for(input, mask) ||
      (name == "add" ? number != 1 || !can_fuse(mask) : !(number <= kHighestFill)))
    return false;
  scores.masks.push_back({Unwritten(mask), name == "add" ? std::nullopt : std::optional(number)});
  return true;
}

}  // namespace

const Scores* scores_in(const at::Tensor& tensor) {
  for (const FollowedScores& each : followed_scores) {
    if (each.tensor.is(tensor) && each.version == tensor._version()) return &each.scores;
  }
  return nullptr;
}

ScoresStep::ScoresStep(Context& context, const OpTraits& op, const OpArguments& arguments) {
  forget_scores_if([](const FollowedScores& each) { return each.tensor.expired(); });
  follow(context, op, arguments);
  // A write through `.data()` changes no version.
  for (const size_t i : op.written) {
    arguments.for_each_tensor(i, [](const at::Tensor& written) {
      forget_scores_if([&](const FollowedScores& each) { return depends_on(each, written); });
    });
  }
}

void ScoresStep::follow(Context& context, const OpTraits& op, const OpArguments& arguments) {
  if (arguments.empty() || !arguments[0].isTensor()) return;
  const at::Tensor& input = arguments[0].toTensor();
  if (const Scores* before = scores_in(input)) {
    // With gradients off, the op would cut the scores from their history.
    const bool keeps_history = c10::GradMode::is_enabled() || !input.requires_grad();
    const bool writes_elsewhere = !op.written.empty() && op.written.front() != 0;
    next_ = *before;
    if (!keeps_history || writes_elsewhere || !take_step(op, arguments, input, *next_))
      next_.reset();
  } else if (op.rule == Rule::lower && is_first_product(context, op, arguments)) {
    next_ = Scores{Unwritten(input), Unwritten(arguments[1].toTensor())};
    begins_scores_ = true;
  }
}

void ScoresStep::finish(const std::vector<c10::IValue>& stack) {
  if (!next_ || !can_fuse(stack.back().toTensor())) return;
  const at::Tensor& tensor = stack.back().toTensor();
  if (tensor.grad_fn()) next_->history.push_back(tensor.grad_fn());
  followed_scores.push_back({compat::WeakTensor(tensor), tensor._version(),
                             compat::identity_of(compat::storage_as_it_is(tensor)),
                             std::move(*next_)});
}

void forget_scores() { followed_scores.clear(); }

}  // namespace mezzo::detail::autocast
