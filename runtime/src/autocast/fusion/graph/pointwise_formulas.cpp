// LibTorch's pointwise ops, and the ops that autograd calls for their gradients.
#include <ATen/ExpandUtils.h>
#include <ATen/native/TypeProperties.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "autocast/fusion/graph/call.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/masks.h"
#include "torch_compat/op_differences.h"

namespace mezzo::detail::autocast::graph {
namespace {

/// The positions of the arguments that are broadcast together.
using Positions = c10::SmallVector<size_t, 3>;
/// A result with no node leaves the call to LibTorch.
using Body = Value (*)(Call&);

/// TensorIterator's rule: the first operand that tells two dimensions apart decides their order.
Sizes result_strides(c10::IntArrayRef sizes, c10::ArrayRef<const at::Tensor*> operands) {
  const auto is_contiguous = [](const at::Tensor* each) { return each->is_contiguous(); };
  if (std::all_of(operands.begin(), operands.end(), is_contiguous))
    return c10::contiguous_strides(sizes);
  const auto compare = [&](int64_t a, int64_t b) {
    for (const at::Tensor* operand : operands) {
      const auto stride = [&](int64_t d) -> int64_t {
        const int64_t own = d + operand->dim() - static_cast<int64_t>(sizes.size());
        return own >= 0 && operand->size(own) == sizes[d] ? operand->stride(own) : 0;
      };
      if (stride(a) == 0 || stride(b) == 0) continue;
      if (stride(a) != stride(b)) return stride(a) < stride(b) ? -1 : 1;
      if (sizes[a] > sizes[b]) return 1;
    }
    return 0;
  };
  Sizes innermost_first(sizes.size());
  std::iota(innermost_first.rbegin(), innermost_first.rend(), 0);
  for (size_t i = 1; i < sizes.size(); ++i) {
    for (size_t moving = i, other = i; other-- > 0;) {
      const int order = compare(innermost_first[other], innermost_first[moving]);
      if (order < 0) break;
      if (order > 0)
        std::swap(innermost_first[other], innermost_first[std::exchange(moving, other)]);
    }
  }
  Sizes strides(sizes.size());
  int64_t stride = 1;
  for (const int64_t d : innermost_first) strides[d] = std::exchange(stride, stride * sizes[d]);
  return strides;
}

c10::ScalarType promoted_type(const Call& call, const Positions& positions) {
  at::native::ResultTypeState state;
  for (const size_t i : positions) {
    state = call.argument(i).isTensor()
                ? at::native::update_result_type_state(call.tensor(i), state)
                : at::native::update_result_type_state(call.argument(i).toScalar(), state);
  }
  return at::native::result_type(state);
}

/// The result has the shape and layout that TensorIterator would give it.
Results broadcast_result(Call& call, const Positions& positions, c10::ScalarType type,
                         c10::function_ref<Value()> body) {
  Sizes sizes;
  c10::SmallVector<const at::Tensor*, 3> tensors;
  for (const size_t i : positions) {
    if (!call.argument(i).isTensor()) continue;
    if (!call.has(i) || !at::are_expandable(sizes, call.tensor(i).sizes())) return {};
    sizes = at::infer_size_dimvector(sizes, call.tensor(i).sizes());
    tensors.push_back(&call.tensor(i));
  }
  const Value value = is_node_type(type) ? body() : Value();
  if (!value) return {};
  return {laid_out(expand(value, sizes), type, result_strides(sizes, tensors))};
}

Formula arithmetic(const Positions& positions, Body body) {
  return [=](Call& call) {
    const c10::ScalarType type = promoted_type(call, positions);
    if (!c10::isFloatingType(type)) return Results();
    return broadcast_result(call, positions, type, [&] { return body(call); });
  };
}

template <Op kOp>
Formula unary() {
  return arithmetic({0}, [](Call& x) { return apply(kOp, {x[0]}); });
}

/// Both sides take their common type first, so that a number is rounded as the tensor was.
Formula comparison(Value (*compare)(const Term&, const Term&), size_t left, size_t right) {
  return [=](Call& x) {
    const c10::ScalarType common = promoted_type(x, {0, 1});
    if (!is_node_type(common)) return Results();
    return broadcast_result(x, {0, 1}, c10::kBool, [&] {
      return compare(rounded(x[left], common), rounded(x[right], common));
    });
  };
}

Formula logic(const Positions& positions, Body body) {
  return [=](Call& x) {
    if (promoted_type(x, positions) != c10::kBool) return Results();
    return broadcast_result(x, positions, c10::kBool, [&] { return body(x); });
  };
}

bool is_truth(const Call& call, size_t index) {
  return call.tensor(index).scalar_type() == c10::kBool;
}

/// LibTorch refuses to subtract truth values.
bool has_truth(const Call& call) {
  return call.arguments().any_tensor(
      [](const at::Tensor& each) { return each.scalar_type() == c10::kBool; });
}

/// LibTorch refuses some constants that would overflow the tensor's type.
bool fits(const Call& call, size_t index, c10::ScalarType type) {
  if (type == c10::kFloat || !call.argument(index).isScalar()) return true;
  return !std::isfinite(call.number(index)) || std::abs(call.number(index)) <= largest_value(type);
}

Results select(Call& x) {
  if (!is_truth(x, 0)) return {};
  return broadcast_result(x, {0, 1, 2}, promoted_type(x, {1, 2}),
                          [&] { return where(x[0], x[1], x[2]); });
}

Results masked_fill(Call& x) {
  const c10::ScalarType type = x.tensor(0).scalar_type();
  if (!is_truth(x, 1) || !c10::isFloatingType(type) || !fits(x, 2, type)) return {};
  const Results filled = broadcast_result(x, {0, 1}, type, [&] { return where(x[1], x[2], x[0]); });
  return filled.empty() ? filled : Results{contiguous(filled[0], type)};
}

Value plus_multiple(const Value& a, const Value& b, double factor) {
  if (factor == 1) return a + b;
  return factor == -1 ? a - b : multiply_add(b, factor, a);
}

Value power(Call& call) {
  const double exponent = call.number(1);
  Value x = call[0];
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 0.5) return sqrt(x);
  if (exponent == -0.5) return rsqrt(x);
  if (exponent == -1) return 1 / x;
  return exponent == -2 ? 1 / (x * x) : Value();
}

Value clamp(Call& x, std::optional<size_t> lowest, std::optional<size_t> highest) {
  Value value;
  for (const auto& [bound, op] : {std::pair(lowest, Op::maximum), {highest, Op::minimum}}) {
    if (!bound || !x.has(*bound)) continue;
    if (!fits(x, *bound, x.tensor(0).scalar_type())) return {};
    value = apply(op, {value ? value : x[0], x[*bound]});
  }
  return value;
}

Value normal_probability(const Value& x) {
  return multiply_add(apply(Op::erf, {x * M_SQRT1_2}), 0.5, 0.5);
}

/// GELU's approximation is `x * sigmoid(x * (kLinear + kCubic * x * x))`, as tanh is a sigmoid.
constexpr double kLinear = 2 * M_SQRT1_2 * M_2_SQRTPI, kCubic = 0.044715 * kLinear;

Value gelu(Call& call) {
  const std::string_view kind = call.argument(1).toStringRef();
  const Value x = call[0];
  if (kind == "none") return x * normal_probability(x);
  return kind == "tanh" ? x * sigmoid(x * multiply_add(x * x, kCubic, kLinear)) : Value();
}

Value gelu_backward(Call& call) {
  const Value x = call[1], square = x * x;
  if (call.argument(2).toStringRef() == "none") {
    const Value density = exp(square * -0.5) * (0.5 * M_SQRT1_2 * M_2_SQRTPI);
    return call[0] * multiply_add(x, density, normal_probability(x));
  }
  const Value gate = sigmoid(x * multiply_add(square, kCubic, kLinear));
  const Value slope = x * multiply_add(square, 3 * kCubic, kLinear);
  return call[0] * multiply_add(gate * (1 - gate), slope, gate);
}

Value silu_backward(Call& call) {
  const Value x = call[1], gate = sigmoid(x);
  return call[0] * gate * multiply_add(x, 1 - gate, 1);
}

Value softplus(const Value& x) { return apply(Op::log1p, {exp(x)}); }

Value mish_backward(Call& call) {
  const Value x = call[1], gate = tanh(softplus(x));
  return call[0] * multiply_add(x * sigmoid(x), 1 - gate * gate, gate);
}

Value elu(Call& call) {
  const Value x = call[0];
  const double alpha = call.number(1), scale = call.number(2);
  return where(less(x, 0), apply(Op::expm1, {x * call[3]}) * (alpha * scale), x * scale);
}

Value elu_backward(Call& call) {
  const double scale = call.number(2), depth = call.number(1) * scale, rate = call.number(3);
  const Value x = call[5];
  const Value below = call.argument(4).toBool() ? x + depth : exp(x * rate) * depth;
  return call[0] * where(less_equal(x, 0), below * rate, scale);
}

Value hard_gate(const Value& x) { return minimum(maximum(x + 3, 0), 6) / 6; }

Value outside(const Value& x, const Term& lowest, const Term& highest) {
  return maximum(less_equal(x, lowest), less_equal(highest, x));
}

}  // namespace

void add_pointwise_formulas(Formulas& formulas) {
  const auto add = [&](std::initializer_list<std::string_view> names, const Formula& formula) {
    for (const std::string_view name : names) formulas.emplace(name, formula);
  };
  const auto of = [&](std::string_view name, const Positions& positions, Body body) {
    add({name}, arithmetic(positions, body));
  };
  add({"abs"}, unary<Op::absolute>());
  add({"cos"}, unary<Op::cos>());
  add({"erf"}, unary<Op::erf>());
  add({"exp"}, unary<Op::exp>());
  add({"expm1"}, unary<Op::expm1>());
  add({"log"}, unary<Op::log>());
  add({"log1p"}, unary<Op::log1p>());
  add({"neg"}, unary<Op::negate>());
  add({"sigmoid"}, unary<Op::sigmoid>());
  add({"sin"}, unary<Op::sin>());
  add({"sqrt"}, unary<Op::square_root>());
  add({"tanh"}, unary<Op::tanh>());
  of("rsqrt", {0}, [](Call& x) { return rsqrt(x[0]); });
  of("reciprocal", {0}, [](Call& x) { return 1 / x[0]; });
  of("pow.Tensor_Scalar", {0}, power);
  add({"sgn", "sign"}, arithmetic({0}, [](Call& x) { return less(0, x[0]) - less(x[0], 0); }));

  add({"add.Tensor", "add.Scalar"},
      arithmetic({0, 1}, [](Call& x) { return plus_multiple(x[0], x[1], x.number(2)); }));
  add({"mul.Tensor", "mul.Scalar"}, arithmetic({0, 1}, [](Call& x) { return x[0] * x[1]; }));
  add({"div.Tensor", "div.Scalar"}, arithmetic({0, 1}, [](Call& x) { return x[0] / x[1]; }));
  add({"sub.Tensor", "sub.Scalar"}, arithmetic({0, 1}, [](Call& x) {
        return has_truth(x) ? Value() : plus_multiple(x[0], x[1], -x.number(2));
      }));
  add({"rsub.Tensor", "rsub.Scalar"}, arithmetic({1, 0}, [](Call& x) {
        return has_truth(x) ? Value() : plus_multiple(x[1], x[0], -x.number(2));
      }));
  of("maximum", {0, 1}, [](Call& x) { return maximum(x[0], x[1]); });
  of("minimum", {0, 1}, [](Call& x) { return minimum(x[0], x[1]); });
  of("addcmul", {0, 1, 2}, [](Call& x) { return plus_multiple(x[0], x[1] * x[2], x.number(3)); });
  of("addcdiv", {0, 1, 2}, [](Call& x) { return plus_multiple(x[0], x[1] / x[2], x.number(3)); });

  add({"lt.Tensor", "lt.Scalar"}, comparison(less, 0, 1));
  add({"gt.Tensor", "gt.Scalar"}, comparison(less, 1, 0));
  add({"le.Tensor", "le.Scalar"}, comparison(less_equal, 0, 1));
  add({"ge.Tensor", "ge.Scalar"}, comparison(less_equal, 1, 0));
  add({"eq.Tensor", "eq.Scalar"}, comparison(equal, 0, 1));
  add({"ne.Tensor", "ne.Scalar"}, comparison(not_equal, 0, 1));
  add({"logical_not", "bitwise_not"}, logic({0}, [](Call& x) { return equal(x[0], 0); }));
  add({"logical_and", "bitwise_and.Tensor"},
      logic({0, 1}, [](Call& x) { return minimum(x[0], x[1]); }));
  add({"logical_or", "bitwise_or.Tensor"},
      logic({0, 1}, [](Call& x) { return maximum(x[0], x[1]); }));
  add({"where.self"}, select);
  add({"masked_fill.Scalar"}, masked_fill);

  add({"clamp", "hardtanh"}, arithmetic({0}, [](Call& x) { return clamp(x, 1, 2); }));
  of("clamp_min", {0}, [](Call& x) { return clamp(x, 1, {}); });
  of("clamp_max", {0}, [](Call& x) { return clamp(x, {}, 1); });
  of("relu", {0}, [](Call& x) { return maximum(x[0], 0); });
  of("leaky_relu", {0}, [](Call& x) { return where(less(0, x[0]), x[0], x[0] * x[1]); });
  of("silu", {0}, [](Call& x) { return x[0] * sigmoid(x[0]); });
  of("mish", {0}, [](Call& x) { return x[0] * tanh(softplus(x[0])); });
  of("hardsigmoid", {0}, [](Call& x) { return hard_gate(x[0]); });
  of("hardswish", {0}, [](Call& x) { return x[0] * hard_gate(x[0]); });
  of("gelu", {0}, gelu);
  of("elu", {0}, elu);
  of("softplus", {0}, [](Call& x) {
    const Value scaled = x[0] * x[1];
    return where(less(x[2], scaled), x[0], softplus(scaled) / x[1]);
  });

  of("threshold_backward", {1, 0}, [](Call& x) { return where(less_equal(x[1], x[2]), 0, x[0]); });
  of("hardtanh_backward", {0, 1},
     [](Call& x) { return where(outside(x[1], x[2], x[3]), 0, x[0]); });
  of("hardsigmoid_backward", {0, 1},
     [](Call& x) { return where(outside(x[1], -3, 3), 0, x[0] / 6); });
  of("hardswish_backward", {0, 1}, [](Call& x) {
    const Value is_outside = compat::kHardswishKinksAreOutside
                                 ? outside(x[1], -3, 3)
                                 : maximum(less(x[1], -3), less(3, x[1]));
    return x[0] * where(is_outside, less(0, x[1]), x[1] / 3 + 0.5);
  });
  of("leaky_relu_backward", {1, 0}, [](Call& x) {
    const bool is_refused = x.argument(3).toBool() && x.number(2) < 0;
    return is_refused ? Value() : where(less(0, x[1]), x[0], x[0] * x[2]);
  });
  of("sigmoid_backward", {0, 1}, [](Call& x) { return x[0] * (1 - x[1]) * x[1]; });
  of("tanh_backward", {0, 1}, [](Call& x) { return x[0] * multiply_add(-x[1], x[1], 1); });
  of("softplus_backward", {0, 1}, [](Call& x) {
    const Value scaled = x[1] * x[2];
    return where(less(x[3], scaled), x[0], x[0] * sigmoid(scaled));
  });
  of("native_dropout_backward", {0, 1}, [](Call& x) { return x[0] * x[1] * x[2]; });
  of("silu_backward", {0, 1}, silu_backward);
  of("mish_backward", {0, 1}, mish_backward);
  of("gelu_backward", {0, 1}, gelu_backward);
  of("elu_backward", {0, 5},
     [](Call& x) { return x.argument(4).toBool() && x.number(1) < 0 ? Value() : elu_backward(x); });
}

}  // namespace mezzo::detail::autocast::graph
