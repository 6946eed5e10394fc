#include "autocast/precision/followed_op.h"

#include <algorithm>
#include <cmath>

#include "autocast/context.h"
#include "autocast/op_arguments.h"
#include "autocast/op_rules.h"
#include "autocast/precision/samples.h"
#include "autocast/region.h"
#include "autocast/widening.h"
#include "env/backends.h"
#include "torch_compat/dispatch_keys.h"
#include "torch_compat/streams.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

/// An op magnifies an error if it multiplies it by kMagnification, to at least kNoticeableError.
constexpr double kMagnification = 4;
constexpr double kNoticeableError = 0.02;

bool is_sum(ErrorUse use) {
  return use == ErrorUse::adds || use == ErrorUse::subtracts || use == ErrorUse::concatenates;
}

at::Tensor exact_or_wide(Context& context, Shadows& shadows, const at::Tensor& tensor) {
  at::Tensor values = shadows.exact(tensor);
  if (!values.defined()) values = peek(tensor);
  if (!values.defined()) values = tensor;
  return env::is_16_bit(values.scalar_type()) ? to_fp32(context, values) : values;
}

at::Tensor strided_like(const at::Tensor& actual, const at::Tensor& exact) {
  if (!actual.is_non_overlapping_and_dense()) return exact.contiguous();
  if (compat::has_same_layout(actual, exact)) return exact;
  return exact.new_empty_strided(actual.sizes(), actual.strides()).copy_(exact);
}

void overwrite(const at::Tensor& result, const at::Tensor& values) {
  const c10::InferenceMode as_it_was_made(result.is_inference());
  const c10::NoGradGuard no_grad;
  const compat::ExcludeKeys unseen(compat::kMezzoKeys);
  result.variable_data().copy_(values);
}

}  // namespace

FollowedOp::FollowedOp(Context& context, const c10::OperatorHandle& op,
                       c10::ArrayRef<c10::IValue> arguments, Shadows& shadows)
    : context_(context),
      op_(op),
      traits_(traits_of(op)),
      use_(error_use_of(op)),
      shadows_(shadows),
      arguments_(arguments.vec()),
      inputs_(tensors_among(arguments)) {
  shadows_.before_op(inputs_, arguments);
  if (!reads_values(op)) return;
  for (const at::Tensor& input : inputs_) {
    const TensorError* error = shadows_.note<TensorError>(input);
    input_errors_.push_back(error != nullptr ? std::optional(*error) : std::nullopt);
    has_shadowed_input_ |= error != nullptr;
  }
  if (traits_.name == "add_" && inputs_.size() == 2 && !input_errors_[1]) {
    const UnstoredShadow* shadow = shadows_.unstored(inputs_[0]);
    adds_bias_to_unstored_ = shadow != nullptr && !shadow->bias.defined() &&
                             inputs_[0].is_contiguous() && arguments_[2].toScalar().equal(1) &&
                             inputs_[0].numel() == shadow->input.size(0) * inputs_[1].numel() &&
                             inputs_[1].sizes() == c10::IntArrayRef(shadow->weights.size(1));
  }
  if ((has_shadowed_input_ && !adds_bias_to_unstored_) || traits_.rule == Rule::lower) {
    exact_op_.emplace(context, op, arguments, shadows_);
  }
}

const TensorError& FollowedOp::worst_input() const {
  static const auto* none = new TensorError;
  const TensorError* worst = none;
  for (const std::optional<TensorError>& error : input_errors_) {
    if (error && (worst == none || error->deviation.relative() > worst->deviation.relative())) {
      worst = &*error;
    }
  }
  return *worst;
}

std::vector<Operand> FollowedOp::operands() {
  std::vector<Operand> all;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputs_[i].defined() || !inputs_[i].is_floating_point()) continue;
    const TensorError* error = input_errors_[i] ? &*input_errors_[i] : nullptr;
    all.push_back({error, error != nullptr ? error->deviation.square : 0,
                   static_cast<double>(inputs_[i].numel())});
  }
  return all;
}

// A language model's logits are most of its memory, and the fused loss never holds them in fp32. So
// their shadow keeps only the factors of the product.
std::optional<UnstoredShadow> FollowedOp::unstored_shadow(const LoweredCall& lowered) {
  const std::string& name = traits_.name;
  const bool is_linear = name == "linear" || name == "matmul" || name == "mm" || name == "addmm";
  if (!is_linear || lowered.site == nullptr || lowered.shape.results < 0x1p22 ||
      lowered.shape.outputs < 8 * lowered.shape.inputs || !results_.front().is_contiguous()) {
    return std::nullopt;
  }
  const size_t first = traits_.product.first_factor;
  const at::Tensor &input = inputs_[first], &weights = inputs_[first + 1];
  const at::Tensor bias = inputs_.size() == 3 ? inputs_[first == 0 ? 2 : 0] : at::Tensor();
  const bool is_scaled =
      first > 0 && !(arguments_[3].toScalar().equal(1) && arguments_[4].toScalar().equal(1));
  if (weights.dim() != 2 || (bias.defined() && bias.dim() != 1) || is_scaled) return std::nullopt;
  at::Tensor wide = exact_or_wide(context_, shadows_, weights);
  // Only autograd keeps the program from changing a factor while the result lives.
  if (!compat::is_weight(weights) || !results_.front().requires_grad()) wide = wide.clone();
  return UnstoredShadow{
      exact_or_wide(context_, shadows_, input).reshape({-1, input.size(-1)}).clone(),
      name == "linear" ? wide.t() : wide,
      bias.defined() ? exact_or_wide(context_, shadows_, bias).clone() : bias};
}

bool FollowedOp::follows_unstored(const LoweredCall& lowered, Outcome& outcome) {
  const auto note_error = [&](UnstoredShadow shadow, const LoweredCall& call) {
    TensorError error = error_of({}, shadow.rows(0, 1), call, outcome);
    if (call.site != nullptr) judge(error, outcome);
    shadows_.set(results_.front(), std::move(shadow), std::move(error));
    return true;
  };
  if (adds_bias_to_unstored_) {
    const UnstoredShadow* shadow = shadows_.unstored(inputs_[0]);
    if (shadow == nullptr) return true;
    return note_error(
        {shadow->input, shadow->weights, exact_or_wide(context_, shadows_, inputs_[1]).clone()},
        {});
  }
  if (std::optional<UnstoredShadow> shadow = unstored_shadow(lowered)) {
    return note_error(std::move(*shadow), lowered);
  }
  const bool is_cross_entropy = traits_.name == "cross_entropy_loss";
  if (use_ != ErrorUse::softmax && !is_cross_entropy) return false;
  const UnstoredShadow* shadow = shadows_.unstored(inputs_[0]);
  const int64_t classes = is_cross_entropy ? 1 : arguments_[1].toInt();
  if (shadow == nullptr || inputs_[0].dim() < 2 || inputs_[0].stride(classes) != 1 ||
      inputs_[0].size(classes) != shadow->weights.size(1)) {
    return false;
  }
  outcome.harm = harm_to_probabilities(inputs_[0], *shadow, traits_.name);
  outcome.cause = *input_errors_[0];
  return true;
}

// `actual` is undefined if it has not been computed yet. Its error is then the expected one.
TensorError FollowedOp::error_of(const at::Tensor& actual, const at::Tensor& exact,
                                 const LoweredCall& lowered, Outcome& outcome) {
  TensorError error;
  if (actual.defined()) {
    error.deviation = deviation_of(actual, strided_like(actual, exact));
  } else {
    const std::vector<float> sample = sample_of(exact);
    error.deviation = deviation_of(sample, sample);
  }
  const double square = error.deviation.square;
  const double rounding = rounding_variance(context_.settings().low_type());
  double own = rounding * square;

  std::vector<Operand> inputs = operands();
  const size_t first = traits_.name == "einsum" ? 0 : traits_.product.first_factor;
  if (traits_.product.is_linear() && inputs.size() >= first + 2) {
    const std::vector<at::Tensor> exact_inputs = tensors_among(exact_op_->exact_arguments());
    std::vector<c10::IValue> values = arguments_;
    const double count = traits_.product.shape_of(OpArguments(values.data(), values.size())).inputs;
    for (const size_t i : {first, first + 1}) {
      if (inputs[i].error == nullptr) inputs[i].square = mean_square_of(exact_inputs[i]);
      if (lowered.site != nullptr && !compat::is_weight(inputs_[i]))
        outcome.input_square = inputs[i].square;
    }
    error.blame = blame_for_product(inputs[first], inputs[first + 1], count);
    const Blame added =
        blame_for_sum({inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(first)}, false);
    error.blame.add(added, added.total());
    own += 2 * rounding * count * inputs[first].square * inputs[first + 1].square;
  } else if (is_sum(use_) || use_ == ErrorUse::loss) {
    error.blame = blame_for_sum(inputs, use_ == ErrorUse::concatenates);
  } else {
    error.blame = blame_for_function(inputs, square);
  }

  if (env::is_16_bit(results_.front().scalar_type())) {
    for (const Operand& input : inputs) {
      if (error.owner == nullptr && input.error != nullptr) error.owner = input.error->owner;
    }
  }
  if (lowered.site != nullptr) {
    error.owner = lowered.site;
    // Error that the estimates do not explain, such as a stalled recurrent state, arose in this op.
    const double unexplained = error.deviation.error_square - 4 * error.blame.total();
    error.blame.add(*lowered.site, std::max({own, unexplained, 1e-30}));
  } else if (error.owner != nullptr && (traits_.rule == Rule::arithmetic)) {
    error.blame.add(*error.owner, rounding * square);
  }
  if (!actual.defined() && square > 0) error.deviation.error_square = error.blame.total();

  const TensorError& worst = worst_input();
  const double before = std::max(worst.deviation.relative(), std::sqrt(rounding));
  const double now = error.deviation.relative();
  error.was_magnified =
      now > kNoticeableError && (worst.was_magnified || now > kMagnification * before);
  return error;
}

bool FollowedOp::ends_in_choice() const {
  return use_ == ErrorUse::chooses || use_ == ErrorUse::compares;
}

void FollowedOp::judge(const TensorError& of_result, Outcome& outcome) {
  const std::string call = traits_.name + "()";
  const auto consider = [&](Harm harm, const TensorError& cause) {
    if (outcome.harm.is_serious(outcome.cause)) return;
    outcome.harm = std::move(harm);
    outcome.cause = cause;
  };
  const TensorError& input = worst_input();
  switch (use_) {
    case ErrorUse::loss:
    case ErrorUse::log_loss: {
      TensorError cause = input;
      cause.blame = blame_for_sum(operands(), /*is_concatenation=*/false);
      consider(harm_to_terms(*exact_op_, traits_.name, use_ == ErrorUse::log_loss), cause);
      if (use_ == ErrorUse::loss) outcome.residual_error = outcome.harm.size;
      return;
    }
    case ErrorUse::reduces:
      return consider(harm_to_values(input.deviation, "the terms of " + call), input);
    case ErrorUse::multiplies:
      consider(harm_to_values(input.deviation, "the input of " + call), input);
      break;
    case ErrorUse::subtracts:
      outcome.residual_error = of_result.deviation.relative();
      [[fallthrough]];
    case ErrorUse::adds:
    case ErrorUse::concatenates:
    case ErrorUse::scales:
      if (current_mode() != RegionMode::off) return;
      outcome.is_certain = !results_.front().requires_grad();
      break;
    default:
      break;
  }
  consider(harm_to_values(of_result.deviation, "the result of " + call), of_result);
}

FollowedOp::Outcome FollowedOp::finish(c10::ArrayRef<c10::IValue> returned,
                                       const LoweredCall& lowered) {
  Outcome outcome;
  if (!has_shadowed_input_ && lowered.site == nullptr) return outcome;
  results_ = results_of(traits_, arguments_, returned);
  if (results_.empty() || !results_.front().defined()) return outcome;
  const auto is_new = [&](const at::Tensor& each) { return is_new_result(traits_, each, inputs_); };
  const auto forget_results = [&] {
    for (const at::Tensor& result : results_) {
      if (is_new(result)) shadows_.forget(result);
    }
  };

  const bool makes_integers =
      traits_.rule == Rule::conversion && !results_.front().is_floating_point();
  if (use_ == ErrorUse::discretizes || makes_integers) {
    outcome.cause = worst_input();
    outcome.harm = harm_to_spread(outcome.cause.deviation, "the input of " + traits_.name + "()");
    forget_results();
    return outcome;
  }
  if (!ends_in_choice() && std::none_of(results_.begin(), results_.end(), is_new)) return outcome;
  if (follows_unstored(lowered, outcome)) return outcome;

  exact_results_ = exact_op_->run(results_);
  // A copy to the host may be non-blocking, so wait for it.
  if (results_.front().is_cpu()) {
    for (const at::Tensor& input : inputs_) {
      if (input.defined() && input.is_cuda()) compat::current_stream(input.device()).synchronize();
    }
  }
  if (ends_in_choice()) {
    outcome.cause = worst_input();
    if (use_ == ErrorUse::compares) outcome.cause.blame = blame_for_sum(operands(), false);
    outcome.harm = harm_to_choices(op_, exact_op_->exact_arguments(), results_, exact_results_);
  }
  // From here on, the shadows follow the choices that the program has made.
  if (use_ == ErrorUse::compares || exact_results_.empty()) {
    forget_results();
    return outcome;
  }
  for (size_t i = 0; i < std::min(results_.size(), exact_results_.size()); ++i) {
    const at::Tensor &result = results_[i], &exact = exact_results_[i];
    if (!is_new(result)) continue;
    if (!exact.defined() || exact.sizes() != result.sizes()) {
      shadows_.forget(result);
      continue;
    }
    TensorError error = error_of(peek(result), exact, lowered, outcome);
    // A value that should be zero, such as the mean of centred values, is all noise in fp32 too.
    const bool is_fp32_noise = (use_ == ErrorUse::reduces || is_sum(use_)) &&
                               error.deviation.error_square + error.deviation.square <
                                   0x1p-38 * worst_input().deviation.square;
    if (is_fp32_noise) error.deviation = {};
    if (!ends_in_choice()) judge(error, outcome);
    // A sum of terms of both signs may be near zero by chance.
    const bool is_chance = use_ == ErrorUse::reduces && result.numel() < 16 &&
                           error.deviation.relative() > kNoticeableError &&
                           !outcome.harm.is_serious(outcome.cause);
    if (is_fp32_noise || is_chance || !shadows_.set(result, exact, std::move(error))) {
      shadows_.forget(result);
    }
  }
  return outcome;
}

FollowedOp::Outcome FollowedOp::fail() {
  Outcome outcome;
  if (!has_shadowed_input_ || !traits_.written.empty() || !exact_op_->succeeds()) return outcome;
  outcome.cause = worst_input();
  outcome.cause.was_magnified = true;
  outcome.harm = {1, 0.5, "", "16 bits made " + traits_.name + "() fail"};
  return outcome;
}

void FollowedOp::drop_own_references() {
  exact_op_.reset();
  if (!ends_in_choice()) results_.clear();
}

void FollowedOp::correct_choices() {
  if (ends_in_choice() && exact_results_.size() == results_.size()) {
    overwrite(results_.back(), exact_results_.back());
  }
}

void FollowedOp::correct_product(const at::Tensor& result) {
  if (traits_.product.is_linear() && exact_results_.size() == 1)
    overwrite(result, exact_results_.front());
}

}  // namespace mezzo::detail::autocast
