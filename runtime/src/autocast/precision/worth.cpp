#include "autocast/precision/worth.h"

#include <algorithm>

#include "autocast/context.h"
#include "autocast/frozen_weights.h"
#include "autocast/rounded_weights.h"
#include "env/backends.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

/// The overheads of 16 bits, each as the number of multiplications whose speed-up pays for it.
struct Costs {
  /// For the launches of the casts, or for setting up oneDNN's kernel.
  double of_call;
  double of_cast_element;
};

constexpr double kLeastWork = 0x1p21;

Costs costs_on(Context& context, c10::Device device) {
  if (device.is_cpu()) return {kLeastWork, 24};
  // A faster GPU gets through more of a product while the host launches one cast.
  return {0x1p20 * context.settings().gpu_multiprocessors, 32};
}

/// Matrix units work on tiles of this size.
constexpr double kNarrowest = 16;
/// Widening a weight this large costs more than any product with it.
constexpr int64_t kLargeWeight = 1 << 18;

}  // namespace

bool is_plainly_too_small(const at::Tensor& a, const at::Tensor& b) {
  if (a.is_nested() || b.is_nested() || a.dim() == 0) return false;
  const double rows = static_cast<double>(a.numel()) / static_cast<double>(a.size(-1));
  return rows < kNarrowest || rows * static_cast<double>(b.numel()) < kLeastWork;
}

bool is_worth_lowering(Context& context, const ProductShape& shape, const OpArguments& arguments,
                       c10::Device device) {
  // An operand that is 16-bit already would have to be widened otherwise.
  double casts = shape.results;
  bool has_large_low_weight = false, narrows_any = false;
  arguments.for_each_tensor([&](const at::Tensor& tensor) {
    if (!tensor.is_floating_point()) return;
    const bool is_rounded = has_rounded_form(context, tensor);
    const bool is_low = is_rounded || env::is_16_bit(tensor.scalar_type());
    has_large_low_weight |=
        is_low && tensor.numel() >= kLargeWeight && (is_rounded || compat::is_weight(tensor));
    // A frozen weight is cast only once.
    if (!is_low && can_be_split(context, tensor)) return;
    casts += static_cast<double>(is_low ? -tensor.numel() : tensor.numel());
    narrows_any |= !is_low;
  });
  if (has_large_low_weight) return true;
  if (std::min({shape.rows, shape.inputs, shape.outputs}) < kNarrowest) return false;
  const Costs costs = costs_on(context, device);
  // cuDNN runs all time steps in one call, and a GPU pays only for the casts.
  const double calls = device.is_cpu() ? shape.steps : (narrows_any ? 1 : 0);
  return shape.work >= calls * costs.of_call + casts * costs.of_cast_element;
}

}  // namespace mezzo::detail::autocast
