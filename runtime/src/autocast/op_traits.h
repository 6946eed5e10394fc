#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <optional>
#include <string>
#include <vector>

#include "autocast/fusion/fused_forms.h"
#include "autocast/op_rules.h"
#include "autocast/precision/product_shape.h"

namespace mezzo::detail::autocast {

/// An op's rule, and what its schema says about its arguments, by position.
struct OpTraits {
  /// The op's name, without the `aten::` prefix.
  std::string name;
  Rule rule = Rule::fp32;
  /// For an in-place op, the rule of its out-of-place form.
  Rule unwritten_rule = Rule::fp32;
  bool is_sum = false;
  /// The op's constants are bounds, which must not be rounded.
  bool clamps = false;
  ProductForm product;
  /// The probability of dropout, and the flag that may turn it off.
  std::optional<size_t> dropout;
  std::optional<size_t> train;
  std::optional<size_t> reduction;
  bool is_view = false;
  std::vector<size_t> written;
  /// The op changes a tensor's metadata in place, but none of its values.
  bool only_reshapes = false;
  /// Norms write these if the argument `updates_statistics` is true, though no schema says so.
  std::vector<size_t> statistics;
  std::optional<size_t> updates_statistics;
  std::optional<size_t> dtype;
  /// Scalars that are combined with the tensor's values, unlike sizes and probabilities.
  std::vector<size_t> constants;
  /// A tensor or number that may be a mask: it is added to scores, or written over them.
  std::optional<size_t> mask;
  /// The number that the op multiplies `mask` by, and whether it subtracts the product.
  std::optional<size_t> mask_factor;
  bool subtracts_mask = false;
  /// `bmm`, which computes nn::MultiheadAttention's scores.
  bool may_make_scores = false;
  FusedForm fused;
};

const OpTraits& traits_of(const c10::OperatorHandle& op);

}  // namespace mezzo::detail::autocast
