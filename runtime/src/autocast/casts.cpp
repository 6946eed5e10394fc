#include "autocast/casts.h"

#include <algorithm>
#include <cmath>

#include "autocast/context.h"
#include "autocast/fusion/graph/channels_last.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/type_changes.h"
#include "autocast/masks.h"
#include "autocast/op_rules.h"
#include "autocast/precision/product_shape.h"
#include "autocast/region.h"
#include "autocast/widening.h"
#include "env/backends.h"
#include "env/cpu_allocator.h"
#include "torch_compat/op_differences.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast {
namespace {

bool holds_16_bit(const at::Tensor& tensor) { return env::is_16_bit(tensor.scalar_type()); }

bool is_fp32_or_lower(const at::Tensor& tensor) {
  return tensor.scalar_type() == c10::kFloat || holds_16_bit(tensor);
}

/// The absolute value of a finite numeric argument, or 0 for any other argument.
double magnitude_of(const c10::IValue& argument) {
  if (!argument.isDouble() && !argument.isInt()) return 0;
  const double magnitude = std::abs(argument.toScalar().toDouble());
  return std::isfinite(magnitude) ? magnitude : 0;
}

/// Masks such as -1e9 overflow fp16, and epsilons such as 1e-8 vanish in it.
bool constants_fit(const OpTraits& op, const OpArguments& arguments, c10::ScalarType type) {
  const double smallest = type == c10::kHalf ? 0x1p-14 : 0;
  for (const size_t i : op.constants) {
    const double magnitude = magnitude_of(arguments[i]);
    if (magnitude > largest_value(type) || (magnitude > 0 && magnitude < smallest)) return false;
    const float rounded = type == c10::kHalf ? float{c10::Half(static_cast<float>(magnitude))}
                                             : float{c10::BFloat16(static_cast<float>(magnitude))};
    if (op.clamps && rounded != magnitude) return false;
  }
  return true;
}

void widen_argument(Context& context, OpArguments& arguments, size_t index) {
  arguments.cast(index, holds_16_bit, [&](const at::Tensor& low) { return to_fp32(context, low); });
}

void widen(Context& context, OpArguments& arguments, size_t first = 0) {
  for (size_t i = first; i < arguments.size(); ++i) {
    widen_argument(context, arguments, i);
  }
}

/// Keeps the op's mask argument finite when it is rounded to `type`. See masks.h.
void saturate_mask_argument(const OpTraits& op, OpArguments& arguments, c10::ScalarType type) {
  if (!op.mask) return;
  const c10::IValue& argument = arguments[*op.mask];
  // In fp16, activations and masks overlap, so only what would be infinite is taken for a mask.
  const double limit = type == c10::kHalf ? largest_value(type) : mask_value(type);
  if (!argument.isTensor()) {
    // A number that is added to every score would hide them all, so it is not a mask.
    if (!op.mask_factor && magnitude_of(argument) > limit && argument.toScalar().toDouble() < 0) {
      arguments.set(*op.mask, -mask_value(type));
    }
    return;
  }
  at::Tensor mask = argument.toTensor();
  if (!mask.defined() || compat::is_weight(mask)) return;
  if (op.mask_factor && magnitude_of(arguments[*op.mask_factor]) > limit) {
    mask = mask.to(c10::kFloat) * arguments[*op.mask_factor].toScalar();
    arguments.set(*op.mask_factor, 1);
  }
  if (mask.scalar_type() == type) return;
  arguments.set(*op.mask, op.subtracts_mask ? -saturate_mask(-mask, type, limit)
                                            : saturate_mask(mask, type, limit));
}

void lower(Context& context, const OpTraits& op, OpArguments& arguments) {
  const c10::ScalarType type = context.settings().low_type();
  // The CPU's attention adds its mask to fp32 scores, so a bias such as ALiBi can stay exact.
  const bool keeps_mask = compat::kAttentionTakesFp32Mask &&
                          op.product.kind == ProductKind::attention &&
                          arguments[*op.mask].isTensor() && arguments[0].toTensor().is_cpu();
  if (!keeps_mask) saturate_mask_argument(op, arguments, type);
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (keeps_mask && i == op.mask && arguments[i].toTensor().scalar_type() == c10::kFloat)
      continue;
    int64_t elements = 0;
    arguments.for_each_tensor(i, [&](const at::Tensor& tensor) { elements += tensor.numel(); });
    arguments.cast(
        i,
        [&](const at::Tensor& tensor) {
          return is_fp32_or_lower(tensor) && tensor.scalar_type() != type;
        },
        [&](const at::Tensor& tensor) {
          const bool is_image = i == 0 && op.product.kind == ProductKind::convolution;
          const at::Tensor image = is_image ? graph::lowered_image(context, tensor) : at::Tensor();
          return image.defined() ? image : lowered(context, tensor, elements);
        });
  }
}

/// The type of the first 16-bit tensor.
std::optional<c10::ScalarType> low_type_of(const OpArguments& arguments) {
  std::optional<c10::ScalarType> type;
  arguments.any_tensor([&](const at::Tensor& tensor) {
    if (holds_16_bit(tensor)) type = tensor.scalar_type();
    return type.has_value();
  });
  return type;
}

/// Whether the op continues a chain of sums or scalings, such as a running total or a decay. The
/// steps of such a chain may be too small to change a 16-bit value.
bool continues_chain(Context& context, const OpTraits& op, const OpArguments& arguments) {
  const ResultKind kind = result_kind_of(context, op, arguments);
  return kind != ResultKind::other && arguments.any_tensor([&](const at::Tensor& tensor) {
    return thread_activations().result_kind_of(tensor) >= kind;
  });
}

/// Whether an op under Rule::follow can run on its arguments as they are.
bool can_follow(const OpTraits& op, const OpArguments& arguments) {
  const auto type = low_type_of(arguments);
  if (!type) return true;
  const bool mixed = arguments.any_tensor([&](const at::Tensor& tensor) {
    return tensor.is_floating_point() && tensor.scalar_type() != *type;
  });
  return !mixed && constants_fit(op, arguments, *type);
}

/// Whether an op under Rule::arithmetic can stay in 16 bits.
bool can_stay_low(Context& context, const OpTraits& op, const OpArguments& arguments) {
  // `x * x` is a square, which leaves fp16's range from 256 up.
  const bool is_square = arguments[1].isTensor() && arguments[0].isSameIdentity(arguments[1]);
  // Whole numbers are often positions or counts, and bf16 holds them only up to 256.
  const bool has_integers = arguments.any_tensor([](const at::Tensor& tensor) {
    return c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/false);
  });
  // A constant that is added may be so large that the values round away beside it.
  const bool loses_terms =
      continues_chain(context, op, arguments) || (op.is_sum && !arguments[1].isTensor());
  return !is_square && !has_integers && !loses_terms && can_follow(op, arguments);
}

void follow_arithmetic(Context& context, const OpTraits& op, OpArguments& arguments) {
  // A zero-dimensional tensor takes no part in type promotion.
  const bool promotes_itself = arguments.any_tensor([](const at::Tensor& tensor) {
    return tensor.scalar_type() == c10::kFloat && tensor.dim() > 0;
  });
  if (!promotes_itself && !can_stay_low(context, op, arguments)) widen(context, arguments);
}

bool asks_for_low_type(Context& context, const OpTraits& op, const OpArguments& arguments) {
  return op.dtype && arguments[*op.dtype].isInt() &&
         arguments[*op.dtype].toScalarType() == context.settings().low_type();
}

void ask_for_fp32(Context& context, const OpTraits& op, OpArguments& arguments) {
  if (!op.dtype) return widen(context, arguments);
  const bool inherits_low_type = arguments[*op.dtype].isNone() && low_type_of(arguments);
  if (inherits_low_type || asks_for_low_type(context, op, arguments))
    arguments.set(*op.dtype, c10::kFloat);
}

/// Widens the first argument of an op that returns an alias of it in the fp32 program.
void widen_as_alias(Context& context, OpArguments& arguments) {
  arguments.cast(0, holds_16_bit, [&](const at::Tensor& low) {
    // An alias shares its source's history even with gradients off, so the copy must too.
    const c10::AutoGradMode keep_history(low.requires_grad());
    at::Tensor copy = to_fp32(context, low);
    thread_activations().link(low, copy);
    return copy;
  });
  // The op reads only the type of its other tensors.
  for (size_t i = 1; i < arguments.size(); ++i) {
    arguments.cast(i, holds_16_bit,
                   [](const at::Tensor& low) { return low.new_empty({0}, c10::kFloat); });
  }
}

void convert(Context& context, const OpTraits& op, OpArguments& arguments) {
  if (!op.dtype || arguments[*op.dtype].isNone()) return;
  const at::Tensor& source = arguments[0].toTensor();
  if (holds_16_bit(source)) {
    const bool is_widened = arguments[*op.dtype].toScalarType() == c10::kFloat;
    if (is_widened && (thread_activations().has(source) || compat::is_weight(source)))
      widen_as_alias(context, arguments);
  } else if (asks_for_low_type(context, op, arguments)) {
    // In the fp32 program, `x.to(h.dtype())` gave fp32 and rounded nothing.
    arguments.set(*op.dtype, c10::kFloat);
  }
}

/// Whether the out-of-place form of this in-place op would have a 16-bit result.
bool result_stays_low(Context& context, const OpTraits& op, RegionMode mode,
                      const OpArguments& arguments) {
  if (mode == RegionMode::fp32) return false;
  if (adds_bias(context, op, arguments)) return true;
  if (op.unwritten_rule == Rule::follow)
    return can_follow(op, arguments) && !continues_chain(context, op, arguments);
  // An op that has overflowed its destination cannot be run again.
  const bool may_overflow = context.settings().scales_loss() && !context.settings().lowers_all;
  return op.unwritten_rule == Rule::arithmetic && !may_overflow &&
         can_stay_low(context, op, arguments);
}

void widen_destinations(Context& context, const OpTraits& op, RegionMode mode,
                        OpArguments& arguments) {
  for (const size_t i : op.written) {
    if (!arguments[i].isTensor() || !thread_activations().has(arguments[i].toTensor())) continue;
    if (op.only_reshapes || result_stays_low(context, op, mode, arguments)) continue;
    if (thread_activations().widen_in_place(arguments[i].toTensor()))
      arguments.set(i, arguments[i]);
  }
}

/// A write cannot change its destination's type, so a constant that is too large saturates.
void saturate_constants(const OpTraits& op, OpArguments& arguments, c10::ScalarType type) {
  for (const size_t i : op.constants) {
    if (magnitude_of(arguments[i]) > largest_value(type)) {
      arguments.set(i, std::copysign(largest_value(type), arguments[i].toScalar().toDouble()));
    }
  }
}

void match_destination(Context& context, const OpTraits& op, OpArguments& arguments) {
  std::optional<c10::ScalarType> type;
  arguments.for_each_tensor(op.written.front(), [&](const at::Tensor& destination) {
    if (!type) type = destination.scalar_type();
  });
  if (!type) return;
  const bool is_low = env::is_16_bit(*type);
  if (is_low) saturate_mask_argument(op, arguments, *type);
  const bool promotes_itself = op.rule == Rule::arithmetic;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (std::find(op.written.begin(), op.written.end(), i) != op.written.end()) continue;
    if (is_low) {
      // nn::Linear adds its bias in place. On the CPU an fp32 bias would cost two more passes.
      arguments.cast(
          i,
          [&](const at::Tensor& source) {
            return is_fp32_or_lower(source) && source.scalar_type() != *type &&
                   (!promotes_itself || (compat::is_weight(source) && source.dim() > 0));
          },
          [&](const at::Tensor& source) {
            return thread_weight_copies().lower(context, source, *type, source.numel());
          });
    } else if (!promotes_itself || adds_bias(context, op, arguments)) {
      widen_argument(context, arguments, i);
    }
  }
  if (is_low && !promotes_itself) saturate_constants(op, arguments, *type);
}

}  // namespace

at::Tensor lowered(Context& context, const at::Tensor& tensor, int64_t elements_used) {
  const c10::ScalarType type = context.settings().low_type();
  if (tensor.scalar_type() == type) return tensor;
  // Install the page pool before the first forward pass can fragment malloc's heap.
  if (tensor.is_cpu()) env::reuse_cpu_pages();
  // All of the storage is converted, once for all of its views.
  const bool is_small_part = expression_of<graph::NodeExpression>(tensor) &&
                             tensor.numel() < compat::storage_elements(tensor);
  if (tensor.scalar_type() == c10::kFloat && any_expression_of(tensor) && !is_small_part)
    return narrowed(tensor, type);
  return thread_weight_copies().lower(context, tensor, type, elements_used);
}

bool adds_bias(Context& context, const OpTraits& op, const OpArguments& arguments) {
  if (!op.is_sum || op.written.empty() || !arguments[1].isTensor()) return false;
  const at::Tensor& addend = arguments[1].toTensor();
  return addend.dim() == 1 &&
         (compat::is_weight(addend) || !context.params.name_of(addend).empty()) &&
         thread_activations().result_kind_of(arguments[0].toTensor()) != ResultKind::sum;
}

ResultKind result_kind_of(Context& context, const OpTraits& op, const OpArguments& arguments) {
  if (op.is_sum) return adds_bias(context, op, arguments) ? ResultKind::other : ResultKind::sum;
  const bool scales =
      (op.name == "mul" || op.name == "mul_" || op.name == "div" || op.name == "div_") &&
      (!arguments[1].isTensor() || arguments[1].toTensor().dim() == 0);
  return scales ? ResultKind::scaling : ResultKind::other;
}

bool makes_scores(const OpTraits& op, const OpArguments& arguments) {
  if (!op.may_make_scores) return false;
  const at::Tensor& keys = arguments[1].toTensor();
  const bool is_plain = keys.layout() == c10::kStrided && !keys.is_nested() && keys.dim() == 3;
  return is_plain && keys.stride(1) == 1;
}

void cast_arguments(Context& context, const OpTraits& op, RegionMode mode, OpArguments& arguments) {
  if (op.rule == Rule::untouched) return;
  if (op.rule == Rule::conversion) return convert(context, op, arguments);
  if (op.rule == Rule::fp32_view) return widen_as_alias(context, arguments);
  if (op.is_view && op.written.empty()) return;
  if (op.rule == Rule::fp32_result && op.written.empty())
    return ask_for_fp32(context, op, arguments);
  widen_destinations(context, op, mode, arguments);
  const bool keeps_low_result = op.written.empty()
                                    ? op.rule == Rule::lower && mode == RegionMode::lowered
                                    : arguments[op.written.front()].isTensor() &&
                                          holds_16_bit(arguments[op.written.front()].toTensor());
  // A dtype taken from an activation, as in `x.cumsum(0, h.scalar_type())`, used to mean fp32.
  if (!keeps_low_result && asks_for_low_type(context, op, arguments))
    arguments.set(*op.dtype, c10::kFloat);
  if (!op.written.empty()) return match_destination(context, op, arguments);
  if (mode == RegionMode::fp32) return widen(context, arguments);
  switch (op.rule) {
    case Rule::lower:
      return lower(context, op, arguments);
    case Rule::follow:
      return can_follow(op, arguments) && !continues_chain(context, op, arguments)
                 ? void()
                 : widen(context, arguments);
    case Rule::arithmetic:
      return follow_arithmetic(context, op, arguments);
    case Rule::batch_norm:
      // cuDNN's norm cannot be fused, and would need the image back in the program's layout.
      if (any_expression_of(arguments[0].toTensor())) arguments.set(arguments.size() - 1, false);
      return widen(context, arguments, /*first=*/1);
    default:
      return widen(context, arguments);
  }
}

}  // namespace mezzo::detail::autocast
