#include "zero/batch_rules.h"

#include <c10/util/accumulate.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>

#include "autocast/op_traits.h"

namespace mezzo::detail::zero {
namespace {

/// What may become of a dimension, if the result does not have it.
constexpr int64_t kLost = -1, kReducedOver = -2;

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool is_reduction(std::string_view name) {
  return is_among(name,
                  {"sum",    "nansum",    "count_nonzero", "mean",        "nanmean",
                   "var",    "std",       "var_mean",      "std_mean",    "max",
                   "min",    "amax",      "amin",          "aminmax",     "argmax",
                   "argmin", "median",    "quantile",      "prod",        "any",
                   "all",    "logsumexp", "norm",          "linalg_norm", "linalg_vector_norm"});
}

int64_t outermost_dimension(const at::Tensor& tensor) {
  int64_t found = -1;
  for (int64_t each = 0; each < tensor.dim(); ++each) {
    if (tensor.size(each) > 1 && (found < 0 || tensor.stride(each) > tensor.stride(found)))
      found = each;
  }
  return found;
}

Blend combined(const Blend& a, double of_a, const Blend& b, double of_b) {
  if (a.buffer != nullptr && b.buffer != nullptr && a.buffer != b.buffer) return {};
  return {a.buffer != nullptr ? a.buffer : b.buffer, of_a * a.old + of_b * b.old,
          of_a * a.sum + of_b * b.sum, a.has_rest || b.has_rest, of_a * a.number + of_b * b.number};
}

}  // namespace

int64_t dimension_of_examples(const at::Tensor& tensor, const Mark& mark) {
  for (int64_t each = 0; mark.origin == Origin::examples && each < tensor.dim(); ++each) {
    const int64_t size = tensor.size(each), stride = tensor.stride(each);
    if (mark.count == 1
            ? size == 1
            : stride > 0 && stride <= mark.stride && stride * size >= mark.stride * mark.count) {
      return each;
    }
  }
  return -1;
}

TracedCall::TracedCall(const c10::OperatorHandle& op, c10::ArrayRef<const c10::IValue> arguments,
                       c10::function_ref<Mark(const at::Tensor&)> mark_of)
    : name_(autocast::traits_of(op).name),
      is_pointwise_(op.hasTag(at::Tag::pointwise)),
      is_random_(op.hasTag(at::Tag::nondeterministic_seeded)) {
  if (name_.back() == '_') name_.pop_back();
  is_pointwise_ |= is_among(name_, {"copy", "where", "masked_fill"});
  // These take only a shape or a type from their tensor.
  const bool is_factory = name_.rfind("new_", 0) == 0 ||
                          is_among(name_, {"zeros_like", "ones_like", "empty_like", "full_like"});
  for (size_t i = 0; i < arguments.size(); ++i) {
    const c10::Argument& argument = op.schema().arguments()[i];
    const std::string& name = argument.name();
    const c10::IValue& value = arguments[i];
    const auto add = [&](const c10::IValue& each) {
      if (!each.isTensor() || !each.toTensor().defined()) return;
      const at::Tensor& tensor = each.toTensor();
      if (tensor.layout() != c10::kStrided || tensor.is_nested()) return;
      Operand added{name, mark_of(tensor), tensor.sizes().vec()};
      if (is_factory || argument.is_out() || (overwrites() && i == 0) ||
          (i > 0 && is_among(name_, {"to", "type_as"}))) {
        return;
      }
      added.dimension = dimension_of_examples(tensor, added.mark);
      if (added.dimension >= 0) {
        if (added.mark.count > 1) added.step = added.mark.stride / tensor.stride(added.dimension);
      } else if (added.mark.origin == Origin::examples || added.mark.origin == Origin::samples) {
        added.mark.origin = Origin::samples;
        added.dimension = outermost_dimension(tensor);
      }
      operands_.push_back(std::move(added));
    };
    if (name == "dim" && (value.isInt() || value.isIntList())) {
      dimensions_ = value.isInt() ? std::vector{value.toInt()} : value.toIntVector();
    } else if (value.isList()) {
      for (const c10::IValue& each : value.toListRef()) add(each);
    } else if (value.isDouble() || value.isInt() || value.isBool()) {
      numbers_[name] = value.toScalar().toDouble();
    } else if (value.isString() && name == "equation") {
      for (const char letter : value.toStringRef()) equation_.append(letter == ' ' ? 0 : 1, letter);
    } else {
      add(value);
    }
  }
}

const TracedCall::Operand* TracedCall::operand(std::string_view name) const {
  const auto found = std::find_if(operands_.begin(), operands_.end(),
                                  [&](const Operand& each) { return each.name == name; });
  return found != operands_.end() ? &*found : nullptr;
}

double TracedCall::number(const std::string& name, double otherwise) const {
  const auto found = numbers_.find(name);
  return found != numbers_.end() ? found->second : otherwise;
}

bool TracedCall::is_product() const {
  if (name_ == "einsum")
    return equation_.find("->") != std::string::npos && equation_.find('.') == std::string::npos;
  return operands_.size() >= 2 &&
         is_among(name_, {"mm", "bmm", "mv", "dot", "matmul", "addmm", "addmv", "baddbmm"});
}

bool TracedCall::scatters() const {
  return name_.rfind("scatter", 0) == 0 ||
         is_among(name_, {"index_put", "index_copy", "index_add", "index_reduce", "index_fill"});
}

bool TracedCall::puts_rows() const {
  return is_among(name_, {"copy", "index_copy", "index_put"}) && !accumulates();
}

std::set<const void*> TracedCall::buffers_that_select() const {
  std::set<const void*> buffers;
  for (const Operand& each : operands_) {
    if (each.mark.origin == Origin::none && (is_among(name_, {"item", "_local_scalar_dense"}) ||
                                             is_among(each.name, {"index", "indices", "start"}))) {
      buffers.insert(each.mark.buffers.begin(), each.mark.buffers.end());
    }
  }
  return buffers;
}

bool TracedCall::accumulates() const {
  return is_among(name_, {"index_add", "scatter_add", "bincount", "histc"}) ||
         number("accumulate", 0) != 0;
}

/// An op with no `dim` counts as naming them all.
bool TracedCall::names_dimension(const Operand& of, int64_t dimension) const {
  const auto count = static_cast<int64_t>(of.sizes.size());
  return dimensions_.empty() ||
         std::any_of(dimensions_.begin(), dimensions_.end(),
                     [&](int64_t each) { return each == dimension || each + count == dimension; });
}

int64_t TracedCall::place_in_product(const Operand& of, int64_t dimensions) const {
  if (name_ == "einsum") {
    size_t start = 0;
    for (const Operand* each = operands_.data(); each != &of; ++each)
      start = equation_.find(',', start) + 1;
    const size_t result = equation_.find("->") + 2;
    const size_t found = equation_.find(equation_[start + of.dimension], result);
    return found == std::string::npos ? kReducedOver : static_cast<int64_t>(found - result);
  }
  const Operand &right = operands_.back(), &left = *(&right - 1);
  const int64_t from_end = static_cast<int64_t>(of.sizes.size()) - of.dimension;
  if (&of == &left && from_end == 1) return kReducedOver;
  if (&of == &right && (from_end == 2 || right.sizes.size() == 1)) return kReducedOver;
  const bool meets_vector = (&of == &left && right.sizes.size() == 1) ||
                            (&of == &right && left.sizes.size() == 1 && from_end > 2);
  return dimensions - from_end + (meets_vector ? 1 : 0);
}

int64_t TracedCall::place_in_result(const Operand& of, c10::IntArrayRef result) const {
  const int64_t own = of.dimension, dimensions = static_cast<int64_t>(result.size());
  if (own < 0) return kLost;
  const int64_t gained = dimensions - static_cast<int64_t>(of.sizes.size());
  const auto fits = [&](int64_t at) {
    return at >= 0 && at < dimensions && result[at] == of.sizes[own];
  };
  const auto checked = [&](int64_t at) { return at == kReducedOver || fits(at) ? at : kLost; };

  if (is_reduction(name_) && operands_.size() == 1) {
    if (names_dimension(of, own)) return kReducedOver;
    int64_t place = own;
    for (int64_t each = 0; gained < 0 && each < own; ++each)
      place -= names_dimension(of, each) ? 1 : 0;
    return checked(place);
  }
  if (is_among(name_, {"cov", "corrcoef"}))
    return gained == 0 && own == 0 ? checked(0) : kReducedOver;
  if (is_pointwise_) return checked(own + gained);
  if (is_product()) return checked(place_in_product(of, dimensions));
  if (name_ == "stack") {
    const int64_t added = dimensions_.empty() ? 0 : (dimensions_.front() + dimensions) % dimensions;
    return checked(added <= own ? own + 1 : own);
  }
  const bool is_indexed = dimensions_.empty() ? own == 0 : names_dimension(of, own);
  if (accumulates()) {
    if (of.name == "self" && scatters()) return checked(own);
    return is_indexed || of.sizes.size() == 1 ? kReducedOver : checked(own);
  }
  // These choose among the examples, or put others beside them.
  if (is_indexed && (is_among(name_, {"cat", "concat"}) ||
                     (of.name == "self" && is_among(name_, {"index", "index_select"})))) {
    return kLost;
  }
  if (fits(own)) return own;
  if (scatters()) return kLost;
  for (int64_t each = 0; each < dimensions; ++each) {
    if (fits(each)) return each;
  }
  // As a loss does.
  return dimensions == 0 ? kReducedOver : kLost;
}

Blend TracedCall::extreme_of_buffer(int side) const {
  for (const Operand& each : operands_) {
    const Blend& its = each.mark.blend;
    const bool is_buffer = its.old == 1 && its.sum == 0 && its.number == 0 && !its.has_rest;
    if (operands_.size() == 2 && (is_buffer || its.extreme == side))
      return {its.buffer, 0, 0, /*has_rest=*/true, 0, side};
  }
  return {};
}

Blend TracedCall::blend(bool sums_batch) const {
  constexpr Blend kZeros{nullptr, 0, 0, false}, kSum{nullptr, 0, 1, false};
  const auto of = [&](std::string_view name) {
    const Operand* found = operand(name);
    if (found != nullptr) return found->mark.blend;
    const auto given = numbers_.find(std::string(name));
    return given != numbers_.end() ? Blend{nullptr, 0, 0, false, given->second} : Blend();
  };
  const double alpha = number("alpha", 1);
  if (sums_batch) {
    const bool adds_to_self = scatters() || is_among(name_, {"addmm", "addmv", "baddbmm"});
    return adds_to_self ? combined(of("self"), number("beta", 1), kSum, alpha) : kSum;
  }
  if (is_among(name_, {"zeros", "zeros_like", "new_zeros", "zero"})) return kZeros;
  if (name_ == "copy") return of("src");
  if (name_ == "fill") return of("value");
  if (name_ == "scalar_tensor") return of("s");
  if (is_among(name_, {"full", "full_like", "new_full"})) return of("fill_value");
  if (is_among(name_, {"to", "type_as", "clone", "contiguous"})) return of("self");
  if (name_ == "sum" && of("self").buffer == nullptr) return of("self");
  if (name_ == "add" || name_ == "sub")
    return combined(of("self"), 1, of("other"), name_ == "add" ? alpha : -alpha);
  if (is_among(name_, {"max", "maximum", "fmax", "clamp_min"})) return extreme_of_buffer(1);
  if (is_among(name_, {"min", "minimum", "fmin", "clamp_max"})) return extreme_of_buffer(-1);
  if (name_ == "lerp" && numbers_.count("weight") != 0)
    return combined(of("self"), 1 - number("weight", 0), of("end"), number("weight", 0));
  const double factor = number("other", 0);
  if (name_ == "mul" && factor != 0) return combined(of("self"), factor, kZeros, 0);
  // The divisor may be the batch's size, even if it is 1.
  if (name_ == "div" && factor != 0 && of("self").buffer != nullptr)
    return combined(of("self"), 1 / factor, kZeros, 0);
  Blend other;
  other.is_quotient = name_ == "div";
  return other;
}

Mark TracedCall::mark_of(const at::Tensor& result) const {
  Mark mark;
  if (name_ == "mul" && number("other", 1) == 0 && operands_.size() == 1 &&
      operands_.front().mark.origin == Origin::none) {
    mark.blend.has_rest = false;
    return mark;
  }
  bool has_samples = is_random_, is_reduced = false, is_running = false, reduces = false;
  bool reduces_examples = false;
  int reduced_samples = 0;
  for (const Operand& each : operands_) {
    const Mark& own = each.mark;
    if (own.origin == Origin::none || own.origin == Origin::reduced) {
      is_reduced |= own.origin == Origin::reduced;
      is_running |= own.origin == Origin::reduced && !own.buffers.empty();
      mark.has_sums |= own.has_sums;
      mark.sums_samples |= own.sums_samples;
      mark.buffers.insert(own.buffers.begin(), own.buffers.end());
      continue;
    }
    if (own.origin == Origin::examples && is_among(name_, {"reshape", "flatten"})) {
      const c10::IntArrayRef inner = c10::IntArrayRef(each.sizes).slice(each.dimension + 1);
      return {Origin::examples, own.count, each.step * c10::multiply_integers(inner)};
    }
    const int64_t place = place_in_result(each, result.sizes());
    if (own.origin == Origin::examples && place >= 0)
      return {Origin::examples, own.count, each.step * result.stride(place)};
    // One guessed axis is not enough, since a vector of features meets a matrix in the same way.
    reduces |= place == kReducedOver &&
               (own.origin == Origin::examples || !is_product() || ++reduced_samples == 2);
    reduces_examples |= place == kReducedOver && own.origin == Origin::examples;
    has_samples = true;
  }
  // Samples that have met a statistic are still samples, unless they only replace some of its rows.
  if (!reduces && has_samples && (!is_reduced || (!is_running && result.dim() > 1)))
    return {Origin::samples};
  const bool sums_batch = reduces && (is_product() || accumulates() ||
                                      is_among(name_, {"sum", "nansum", "count_nonzero"}));
  mark.origin = reduces || is_reduced ? Origin::reduced : Origin::none;
  mark.has_sums |= sums_batch;
  mark.sums_samples |= sums_batch && !reduces_examples;
  mark.blend = blend(sums_batch);
  return mark;
}

}  // namespace mezzo::detail::zero
