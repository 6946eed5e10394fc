#include "autocast/precision/kernel_tests.h"

#include <ATen/ops/cat.h>
#include <ATen/ops/linalg_vector_norm.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>
#include <cmath>

#include "autocast/masks.h"
#include "autocast/op_arguments.h"
#include "autocast/precision/exact_op.h"
#include "autocast/precision/samples.h"
#include "env/backends.h"

namespace mezzo::detail::autocast {
namespace {

/// Ten times the error of rounding. A faulty kernel is off by far more.
constexpr double kKernelTolerance = 0.04;
/// fp32 copies are made in pieces of about this many elements.
constexpr int64_t kPiece = 1 << 21;

double norm_of(const at::Tensor& tensor) {
  return at::linalg_vector_norm(tensor, 2, std::nullopt, false, c10::kFloat).item<double>();
}

/// How one result compares with fp32's, which may come in pieces.
struct Agreement {
  void add(const at::Tensor& actual, const at::Tensor& expected) {
    if (!actual.defined() || !expected.defined() || actual.numel() == 0) return;
    if (actual.scalar_type() == c10::kHalf) {
      may_overflow |= !(expected.abs().max().item<double>() < largest_value(c10::kHalf) / 2);
      allowance = std::hypot(allowance, 0x1p-23 * std::sqrt(actual.numel()));
    }
    error = std::hypot(error, norm_of(expected - actual));
    size = std::hypot(size, norm_of(expected));
  }

  bool can_tell() const { return std::isfinite(size) && !may_overflow; }
  bool holds(double tolerance) const { return error <= tolerance * size + allowance; }

  double error = 0;
  double size = 0;
  /// Extra absolute error that is allowed, as for a result whose terms cancel.
  double allowance = 0;
  bool may_overflow = false;
};

std::optional<KernelVerdict> verdict_from(const std::vector<Agreement>& results,
                                          double tolerance = kKernelTolerance) {
  bool has_values = false;
  for (const Agreement& each : results) {
    if (!each.can_tell()) return std::nullopt;
    if (!each.holds(tolerance)) return KernelVerdict{false, {}};
    has_values |= each.size > 0;
  }
  return has_values ? std::optional(KernelVerdict()) : std::nullopt;
}

std::vector<c10::IValue> with_each_tensor(Values values,
                                          c10::function_ref<at::Tensor(const at::Tensor&)> change) {
  std::vector<c10::IValue> changed = values.vec();
  OpArguments arguments(changed.data(), changed.size());
  for (size_t i = 0; i < changed.size(); ++i) {
    arguments.cast(i, [](const at::Tensor& each) { return each.is_floating_point(); }, change);
  }
  return changed;
}

at::Tensor as_fp32(const at::Tensor& tensor) {
  return env::is_16_bit(tensor.scalar_type()) ? tensor.to(c10::kFloat) : tensor;
}

/// `matrices.matmul(columns)` in fp32. `columns` is one shared column, or one for each matrix.
at::Tensor times(const at::Tensor& matrices, const at::Tensor& columns) {
  const int64_t count = matrices.size(0);
  const int64_t step =
      std::max<int64_t>(1, kPiece * (matrices.is_cpu() ? 1 : 8) * count / matrices.numel());
  std::vector<at::Tensor> parts;
  for (int64_t first = 0; first < count; first += step) {
    const at::Tensor part = matrices.slice(0, first, first + step).to(c10::kFloat);
    parts.push_back(
        part.matmul(columns.dim() == 3 ? columns.slice(0, first, first + step) : columns));
  }
  return at::cat(parts);
}

class NoWarnings : c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

/// The op's results, and then the gradients of its arguments.
std::vector<at::Tensor> values_and_gradients(const c10::OperatorHandle& op, torch::jit::Stack stack,
                                             c10::ScalarType low) {
  std::vector<at::Tensor> leaves = tensors_among(stack);
  const auto is_constant = [](const at::Tensor& each) {
    return !each.defined() || !each.requires_grad();
  };
  leaves.erase(std::remove_if(leaves.begin(), leaves.end(), is_constant), leaves.end());
  const c10::AutoGradMode with_gradients(!leaves.empty());
  op.callBoxed(&stack);
  std::vector<at::Tensor> found = tensors_among(stack), seeds;
  if (leaves.empty()) return found;
  for (const at::Tensor& result : found) {
    seeds.push_back(fixed_noise(result.sizes(), result.device()).to(low).to(result.scalar_type()));
  }
  const std::vector<at::Tensor> gradients =
      torch::autograd::grad(found, leaves, seeds, false, false, /*allow_unused=*/true);
  for (at::Tensor& result : found) result = result.detach();
  found.insert(found.end(), gradients.begin(), gradients.end());
  return found;
}

}  // namespace

torch::jit::Stack call_in_fp32(const c10::OperatorHandle& op, Values arguments) {
  torch::jit::Stack stack = with_each_tensor(arguments, as_fp32);
  op.callBoxed(&stack);
  return stack;
}

std::optional<KernelVerdict> test_by_repeating(const c10::OperatorHandle& op, Values arguments,
                                               Values results) {
  const torch::jit::Stack expected = call_in_fp32(op, arguments);
  std::vector<Agreement> agreements(1);
  agreements[0].add(results[0].toTensor(), expected[0].toTensor());
  return verdict_from(agreements);
}

std::optional<KernelVerdict> test_by_projecting(const c10::OperatorHandle& op, Values arguments,
                                                Values results) {
  const size_t first = arguments.size() > 2 ? 1 : 0;
  const at::Tensor &a = arguments[first].toTensor(), &b = arguments[first + 1].toTensor(),
                   &result = results[0].toTensor();
  if (a.numel() == 0 || b.numel() == 0) return std::nullopt;
  const at::Tensor direction = fixed_noise({result.size(-1), 1}, result.device());
  at::Tensor expected = times(a, times(b, direction));
  if (first > 0) {
    expected.mul_(arguments[4].toScalar());
    if (!arguments[3].toScalar().equal(0)) {
      expected.add_(times(arguments[0].toTensor().expand_as(result), direction),
                    arguments[3].toScalar());
    }
  }
  std::vector<Agreement> agreements(1);
  agreements[0].add(times(result, direction), expected);
  if (result.scalar_type() == c10::kHalf) {
    agreements[0].allowance = 0x1p-22 * std::sqrt(result.numel());
    if (!std::isfinite(agreements[0].error) && result.isinf().any().item<bool>())
      return std::nullopt;
  }
  const std::optional<KernelVerdict> verdict = verdict_from(agreements);
  // One direction can be unlucky.
  return verdict && !verdict->is_right ? test_by_repeating(op, arguments, results) : verdict;
}

std::optional<KernelVerdict> test_convolution(const c10::OperatorHandle& op, Values arguments,
                                              Values results) {
  // Backward has the batch in its first two arguments, and sums over it for its later results.
  const size_t batched = results.size() > 1 ? 2 : 1;
  const at::Tensor &first_argument = arguments[0].toTensor(), &first_result = results[0].toTensor();
  const int64_t batch = first_argument.size(0);
  const int64_t elements =
      first_argument.numel() + (batched == 2 ? arguments[1].toTensor() : first_result).numel();
  const int64_t pieces = std::clamp<int64_t>(elements / kPiece, 1, 8);
  const int64_t step = std::max<int64_t>(1, (batch + pieces - 1) / pieces);
  std::vector<Agreement> agreements(results.size());
  std::vector<at::Tensor> sums(results.size());
  c10::DimVector order;
  for (int64_t first = 0; first < batch; first += step) {
    std::vector<c10::IValue> part = arguments.vec();
    for (size_t i = 0; i < batched; ++i) part[i] = part[i].toTensor().slice(0, first, first + step);
    const torch::jit::Stack expected = call_in_fp32(op, part);
    if (first_result.defined()) {
      agreements[0].add(first_result.slice(0, first, first + step), expected[0].toTensor());
    }
    if (first == 0 && batched == 1 && (step > 1 || batch == 1))
      order = memory_order_of(expected[0].toTensor());
    for (size_t i = 1; i < results.size(); ++i) {
      const at::Tensor& term = expected[i].toTensor();
      if (term.defined()) sums[i] = sums[i].defined() ? sums[i].add_(term) : term;
    }
  }
  for (size_t i = 1; i < results.size(); ++i) agreements[i].add(results[i].toTensor(), sums[i]);
  // The gradient of a bias that a norm follows is all cancellation.
  if (batched == 2) {
    agreements[2].allowance += 0x1p-5 * std::sqrt(mean_square_of(first_argument) *
                                                  static_cast<double>(first_argument.numel()));
  }
  std::optional<KernelVerdict> verdict = verdict_from(agreements);
  if (verdict) verdict->order = order;
  return verdict;
}

std::optional<KernelVerdict> test_with_autograd(const c10::OperatorHandle& op, Values arguments) {
  // cuDNN would complain that the copies of a recurrent layer's weights are not contiguous.
  const NoWarnings quiet;
  const c10::ScalarType low = arguments[0].toTensor().scalar_type();
  const auto run = [&](bool in_fp32) {
    const auto as_leaf = [&](const at::Tensor& tensor) {
      const at::Tensor values = in_fp32 ? as_fp32(tensor) : tensor;
      return tensor.requires_grad() ? values.detach().requires_grad_() : values;
    };
    return values_and_gradients(op, with_each_tensor(arguments, as_leaf), low);
  };
  const std::vector<at::Tensor> actual = run(false), expected = run(true);
  std::vector<Agreement> agreements(actual.size());
  double largest = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    agreements[i].add(actual[i], expected[i]);
    largest = std::max(largest, agreements[i].size);
  }
  // These ops round many times, and some of their gradients are small differences.
  for (Agreement& each : agreements) each.allowance += 0.01 * largest;
  std::optional<KernelVerdict> verdict = verdict_from(agreements, /*tolerance=*/0.5);
  if (verdict) verdict->order = memory_order_of(expected.front());
  return verdict;
}

}  // namespace mezzo::detail::autocast
