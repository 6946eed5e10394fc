#include "autocast/precision/harm.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "autocast/fusion/product.h"
#include "autocast/fusion/type_changes.h"
#include "autocast/op_rules.h"
#include "autocast/op_traits.h"
#include "torch_compat/per_op.h"

namespace mezzo::detail::autocast {
namespace {

/// Noise of this share of a residual adds about 2% to a squared loss.
constexpr double kMostValueError = 0.15;
constexpr double kMostErrorInNats = 0.1;
/// Near ties alone make a few choices in a hundred differ.
constexpr double kMostChangedChoices = 0.1;

ErrorUse read_error_use(const c10::OperatorHandle& op) {
  static const auto* table = [] {
    auto* uses = new std::unordered_map<std::string, ErrorUse>;
    const auto add = [&](ErrorUse use, std::initializer_list<const char*> names) {
      for (const char* name : names) uses->emplace(name, use);
    };
    // clang-format off
    add(ErrorUse::adds, {
        "_to_copy", "add", "clone", "constant_pad_nd", "contiguous", "copy", "cumsum", "fill",
        "flatten", "flip", "gather", "index", "index_add", "index_copy", "index_put",
        "index_select", "lerp", "masked_fill", "masked_select", "neg", "pad", "repeat", "reshape",
        "roll", "scatter", "scatter_add", "to", "tril", "triu", "type_as", "where", "zero"});
    add(ErrorUse::log_loss, {
        "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy_loss", "kl_div",
        "nll_loss", "nll_loss2d", "nll_loss_nd", "soft_margin_loss"});
    add(ErrorUse::discretizes, {
        "argsort", "bernoulli", "bucketize", "ceil", "floor", "multinomial", "round",
        "searchsorted", "sort", "trunc"});
    // clang-format on
    add(ErrorUse::subtracts, {"diff", "rsub", "sub"});
    add(ErrorUse::concatenates, {"cat", "concat", "concatenate", "hstack", "stack", "vstack"});
    add(ErrorUse::scales, {"div", "dropout", "feature_dropout", "mul", "native_dropout"});
    add(ErrorUse::reduces, {"adaptive_avg_pool1d", "adaptive_avg_pool2d", "mean", "nansum", "sum"});
    add(ErrorUse::softmax, {"log_softmax", "softmax"});
    add(ErrorUse::chooses, {"argmax", "argmin", "max.dim", "min.dim", "topk"});
    add(ErrorUse::compares, {"ge", "gt", "le", "lt", "sgn", "sign"});
    return uses;
  }();
  const OpTraits& traits = traits_of(op);
  if (traits.rule == Rule::lower) return ErrorUse::multiplies;
  std::string name = traits.name;
  if (name.back() == '_') name.pop_back();
  auto found = table->find(name + "." + op.schema().overload_name());
  if (found == table->end()) found = table->find(name);
  if (found != table->end()) return found->second;
  return traits.reduction ? ErrorUse::loss : ErrorUse::bends;
}

/// Flags the picks that fp32 would not have made. The order among the top k does not count.
at::Tensor missed_by_topk(c10::ArrayRef<c10::IValue> arguments, const at::Tensor& actual,
                          const at::Tensor& exact) {
  const int64_t dimension = arguments[2].toInt();
  return at::zeros(arguments[0].toTensor().sizes(), actual.options().dtype(c10::kBool))
      .scatter_(dimension, exact, true)
      .gather(dimension, actual)
      .logical_not_();
}

/// Whether the picked values are almost as good as the best. An op that returns values as well as
/// indices may be called for the values alone, as in pooling.
bool are_near_ties(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                   const at::Tensor& picked, const at::Tensor& best) {
  const at::Tensor& values = arguments[0].toTensor();
  if (values.dim() == 0) return true;
  const int64_t dimension = arguments[traits_of(op).name == "topk" ? 2 : 1].toInt();
  const at::Tensor places = picked.dim() < values.dim() ? picked.unsqueeze(dimension) : picked;
  const at::Tensor regret =
      (values.gather(dimension, places).flatten() - best.flatten()).mean().abs();
  return (regret < 0.01 * values.std({dimension}, /*unbiased=*/false).mean()).item<bool>();
}

}  // namespace

ErrorUse error_use_of(const c10::OperatorHandle& op) {
  return compat::remembered<read_error_use>(op);
}

// A freshly initialized deep net amplifies any noise, even fp32's, a little at each layer. It
// trains all the same, and moving a few sites would not help. So harm is serious only if one step
// magnified the error, or one site caused most of it.
bool Harm::is_serious(const TensorError& cause) const {
  constexpr double kManyTimes = 8;
  return size > limit && (cause.was_magnified || size > kManyTimes * cause.deviation.relative() ||
                          cause.blame.largest_share() >= 0.5);
}

std::string Harm::reason() const {
  if (!other_reason.empty()) return other_reason;
  return c10::str("16 bits changed ", what, " by ", std::lround(100 * std::min(size, 1.0)), "%",
                  size >= 1 ? " or more" : "");
}

Harm harm_to_values(const Deviation& deviation, std::string what) {
  return {deviation.relative(), kMostValueError, std::move(what)};
}

Harm harm_to_spread(const Deviation& deviation, const std::string& what) {
  // Equal values, as from a batch of zeros that warms a model up, have no spread to lose.
  if (deviation.variance <= 1e-12 * deviation.square) return harm_to_values(deviation, what);
  return {deviation.relative_to_spread(), kMostValueError, what + ", beside its spread,"};
}

Harm harm_to_terms(ExactOp& loss, const std::string& op, bool is_in_nats) {
  const auto [actual, exact] = loss.terms_of_loss();
  if (!actual.defined()) return {};
  Deviation deviation = deviation_of(actual, exact);
  if (!is_in_nats) return harm_to_values(deviation, "the terms of " + op + "()");
  return {std::sqrt(deviation.error_square), kMostErrorInNats, "the probabilities in " + op + "()"};
}

Harm harm_to_probabilities(const at::Tensor& logits, const UnstoredShadow& exact,
                           const std::string& op) {
  const int64_t rows = exact.input.size(0), columns = exact.weights.size(1);
  const int64_t count = std::min<int64_t>(rows, 16), first = (rows - count) / 2;
  const at::Tensor matrix = as_stored(logits).as_strided({rows, columns}, {columns, 1}, 0);
  const at::Tensor wanted = exact.rows(first, count).log_softmax(1);
  const at::Tensor errors = part_of(matrix, 0, first, count).log_softmax(1, c10::kFloat) - wanted;
  const double square = (errors.square() * wanted.exp()).sum(1).mean().item<double>();
  return {std::sqrt(square), kMostErrorInNats, "the probabilities in " + op + "()"};
}

Harm harm_to_choices(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                     const std::vector<at::Tensor>& actual, const std::vector<at::Tensor>& exact) {
  if (exact.size() != actual.size() || actual.back().numel() == 0) return {};
  const std::string& name = traits_of(op).name;
  if (actual.size() > 1 && are_near_ties(op, arguments, actual.back(), exact.front())) return {};
  const at::Tensor changed = name == "topk" ? missed_by_topk(arguments, actual.back(), exact.back())
                                            : actual.back().ne(exact.back());
  auto all = static_cast<double>(changed.numel());
  const double count = changed.count_nonzero().item<double>();
  if (error_use_of(op) == ErrorUse::compares) {
    // A threshold may fire seldom, and matter only where it does.
    const double hits = exact.back().gt(0).count_nonzero().item<double>();
    all = std::max({std::min(hits, all - hits), count, std::min(all, 16.0)});
  }
  // A few choices may differ by chance.
  const double chance = 2 * std::sqrt(count * (1 - count / all));
  return {count > 1 ? count / all : 0, kMostChangedChoices + chance / all,
          "the choices of " + name + "()"};
}

}  // namespace mezzo::detail::autocast
