// The precision rule of each op. The rules are the same on every device.
#pragma once

#include <string_view>
#include <unordered_map>

namespace mezzo::detail::autocast {

/// What a region does to an op's floating arguments. Views and writes are known by their schema:
/// a view is left alone, and a write takes the type of its destination.
enum class Rule {
  fp32,         ///< Widens them. The default, so an op that nobody listed is slow but right.
  lower,        ///< Narrows them to 16 bits.
  follow,       ///< Runs in 16 bits if all of them are, and its constants fit. Otherwise fp32.
  arithmetic,   ///< As `follow`, but the op promotes mixed tensors itself, which saves a pass.
  fp32_result,  ///< Asks for an fp32 result through the op's `dtype` argument.
  batch_norm,   ///< Leaves the input as it is, beside fp32 weights and statistics.
  fp32_view,    ///< A view that depends on the type, so it gets a widened copy.
  conversion,   ///< Leaves it alone, but gives fp32 where it asks for the region's type.
  untouched,
};

/// Keys are ATen names, such as `addmm`, or names with an overload, such as `div.Scalar`.
const std::unordered_map<std::string_view, Rule>& rule_table();

/// `name` is qualified, as in `aten::addmm`.
Rule rule_for(std::string_view name, std::string_view overload);

}  // namespace mezzo::detail::autocast
