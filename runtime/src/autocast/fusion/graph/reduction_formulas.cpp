// Sums, means, maxima, variances, Euclidean norms, softmax and attention's products.
#include <ATen/WrapDimUtils.h>

#include <algorithm>
#include <numeric>

#include "autocast/fusion/graph/call.h"
#include "autocast/fusion/graph/tensors.h"
#include "env/backends.h"

namespace mezzo::detail::autocast::graph {
namespace {

using Reduce = std::function<Value(const Value&, c10::IntArrayRef dimensions)>;

/// Where an op has its options. It has none that is 0, as its input comes first.
struct OptionPositions {
  size_t dimensions = 0;
  size_t keeps = 0;
  size_t type = 0;
};

/// No dimensions mean all. Empty if one is out of range or comes twice.
Sizes dimensions_in(const Call& call, size_t index) {
  const int64_t count = call.tensor(0).dim();
  Sizes dimensions = index != 0 && call.has(index) ? call.argument(index).toDimVector() : Sizes();
  if (dimensions.empty()) {
    dimensions.resize(count);
    std::iota(dimensions.begin(), dimensions.end(), 0);
  }
  for (int64_t& d : dimensions) {
    if (d < -count || d >= count) return {};
    d = at::maybe_wrap_dim(d, count);
  }
  std::sort(dimensions.begin(), dimensions.end());
  return std::adjacent_find(dimensions.begin(), dimensions.end()) == dimensions.end() ? dimensions
                                                                                      : Sizes();
}

Results reduction(Call& call, OptionPositions options, const Reduce& reduce) {
  const c10::ScalarType own = call.tensor(0).scalar_type();
  const c10::ScalarType type = options.type != 0 && call.has(options.type)
                                   ? call.argument(options.type).toScalarType()
                                   : own;
  const Sizes dimensions = dimensions_in(call, options.dimensions);
  if (dimensions.empty() || own == c10::kBool || (type != own && type != c10::kFloat)) return {};
  Value value = reduce(call[0], dimensions);
  if (!value) return {};
  if (options.keeps == 0 || !call.argument(options.keeps).toBool()) {
    for (auto d = dimensions.rbegin(); d != dimensions.rend(); ++d) {
      value.sizes.erase(value.sizes.begin() + *d);
      value.strides.erase(value.strides.begin() + *d);
    }
  }
  return {contiguous(value, type)};
}

Formula plain_reduction(OptionPositions options, const Reduce& reduce) {
  return [=](Call& call) { return reduction(call, options, reduce); };
}

/// (self, dim, correction, keepdim)
Results variance(Call& call, bool takes_root) {
  return reduction(call, {1, 3}, [&](const Value& x, c10::IntArrayRef dimensions) {
    const Value centre = mean(x, dimensions), centred = x - centre;
    const int64_t terms = x.numel() / centre.numel();
    const double freedom = static_cast<double>(terms) - (call.has(2) ? call.number(2) : 1);
    if (freedom <= 0) return Value();
    const Value result = sum(centred * centred, dimensions) / freedom;
    return takes_root ? sqrt(result) : result;
  });
}

/// (self, ord, dim, keepdim, dtype)
Results vector_norm(Call& call) {
  if (call.number(1) != 2) return {};
  return reduction(call, {2, 3, 4}, [](const Value& x, c10::IntArrayRef dimensions) {
    return sqrt(sum(x * x, dimensions));
  });
}

/// The dimension of a softmax, if its elements are neighbours in memory. LibTorch's kernels do
/// better with any other.
std::optional<int64_t> row_dimension(const Call& call, size_t tensor, size_t index) {
  const at::Tensor& input = call.tensor(tensor);
  const int64_t given = call.argument(index).toInt();
  if (given < -input.dim() || given >= input.dim() || input.stride(given) != 1 ||
      !input.is_floating_point())
    return std::nullopt;
  return at::maybe_wrap_dim(given, input.dim());
}

/// (self, dim, half_to_float)
Results softmax(Call& call, bool takes_log) {
  const std::optional<int64_t> d = row_dimension(call, 0, 1);
  if (!d) return {};
  const Value x = call[0], shifted = x - largest(x, *d), powers = exp(shifted),
              total = sum(powers, *d);
  return {contiguous(takes_log ? shifted - apply(Op::log, {total}) : powers * (1 / total),
                     call.argument(2).toBool() ? c10::kFloat : call.tensor(0).scalar_type())};
}

/// (gradient, output, dim, input_dtype)
Results softmax_backward(Call& call, bool takes_log) {
  const std::optional<int64_t> d = row_dimension(call, 1, 2);
  if (!d || call.tensor(0).sizes() != call.tensor(1).sizes()) return {};
  const Value gradient = call[0], y = call[1];
  return {contiguous(
      takes_log ? gradient - exp(y) * sum(gradient, *d) : y * (gradient - sum(gradient * y, *d)),
      call.argument(3).toScalarType())};
}

Results batched_product_if_asked(Call& call) {
  const at::Tensor &a = call.tensor(0), &b = call.tensor(1);
  if (!DeferProducts::is_on() || !env::is_16_bit(a.scalar_type()) ||
      b.scalar_type() != a.scalar_type() || a.dim() != 3 || b.dim() != 3 ||
      a.size(0) != b.size(0) || a.size(2) != b.size(1)) {
    return {};
  }
  return {batched_product(call[0], call[1])};
}

}  // namespace

void add_reduction_formulas(Formulas& formulas) {
  formulas.insert({
      {"sum", plain_reduction({0, 0, 1}, sum)},
      {"sum.dim_IntList", plain_reduction({1, 2, 3}, sum)},
      {"mean", plain_reduction({0, 0, 1}, mean)},
      {"mean.dim", plain_reduction({1, 2, 3}, mean)},
      {"amax", plain_reduction({1, 2}, largest)},
      {"var.correction", [](Call& x) { return variance(x, /*takes_root=*/false); }},
      {"std.correction", [](Call& x) { return variance(x, /*takes_root=*/true); }},
      {"linalg_vector_norm", vector_norm},
      {"bmm", batched_product_if_asked},
      {"_softmax", [](Call& x) { return softmax(x, /*takes_log=*/false); }},
      {"_log_softmax", [](Call& x) { return softmax(x, /*takes_log=*/true); }},
      {"_softmax_backward_data", [](Call& x) { return softmax_backward(x, /*takes_log=*/false); }},
      {"_log_softmax_backward_data",
       [](Call& x) { return softmax_backward(x, /*takes_log=*/true); }},
  });
}

}  // namespace mezzo::detail::autocast::graph
