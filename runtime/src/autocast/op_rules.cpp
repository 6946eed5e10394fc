#include "autocast/op_rules.h"

#include <initializer_list>
#include <string>

namespace mezzo::detail::autocast {
namespace {

std::unordered_map<std::string_view, Rule> make_rule_table() {
  std::unordered_map<std::string_view, Rule> table;
  const auto add = [&](Rule rule, std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) table.emplace(name, rule);
  };
  // clang-format off
  // These gain from matrix units, and accumulate in fp32.
  add(Rule::lower, {
      "addbmm", "addmm", "addmv", "baddbmm", "bilinear", "bmm", "chain_matmul", "einsum",
      "linalg_matmul", "linalg_multi_dot", "linear", "matmul", "mm", "mv", "tensordot",
      "_convolution", "convolution", "conv1d", "conv2d", "conv3d",
      "conv_transpose1d", "conv_transpose2d", "conv_transpose3d",
      "gru", "gru_cell", "lstm", "lstm_cell", "rnn_relu", "rnn_relu_cell", "rnn_tanh",
      "rnn_tanh_cell", "scaled_dot_product_attention"});

  // These add no more than one rounding, forward and backward. Left out on purpose: sigmoid,
  // tanh and the ELUs, which round to exactly their limits, and gathers, whose backward sums in the
  // gradient's type.
  add(Rule::follow, {
      "gelu", "glu", "hardswish", "hardtanh", "leaky_relu", "mish", "relu", "relu6", "silu",
      "threshold",
      "dropout", "feature_dropout", "native_dropout",
      "adaptive_avg_pool2d", "adaptive_max_pool1d", "adaptive_max_pool2d", "avg_pool1d",
      "avg_pool2d", "max_pool1d", "max_pool1d_with_indices", "max_pool2d",
      "max_pool2d_with_indices", "max_pool3d", "max_pool3d_with_indices",
      "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d",
      "cat", "concat", "concatenate", "stack", "clone", "constant_pad_nd", "flip", "pad",
      "pixel_shuffle", "pixel_unshuffle", "channel_shuffle", "roll", "tril", "triu",
      "masked_fill", "where", "neg", "div.Scalar",
      "_pack_padded_sequence", "_pad_packed_sequence"});

  add(Rule::arithmetic, {"add", "add_", "sub", "sub_", "mul", "mul_", "div_", "copy_"});

  // A tensor made in a region holds positions, masks, sums or noise, whichever activation lent
  // its options.
  add(Rule::fp32_result, {
      "arange", "linspace", "logspace", "eye", "full", "ones", "zeros", "rand", "randn",
      "randint", "randperm", "range", "scalar_tensor", "empty", "empty_strided",
      "empty_like", "full_like", "ones_like", "zeros_like", "rand_like",
      "randn_like", "new_empty", "new_full", "new_ones", "new_zeros",
      "log_softmax", "softmax", "mean", "sum"});

  add(Rule::batch_norm, {"batch_norm"});
  add(Rule::fp32_view, {"to.other", "type_as", "view.dtype", "view_as_complex"});
  add(Rule::conversion, {"to"});

  // Queries, and views whose schema does not say so.
  add(Rule::untouched, {
      "_has_compatible_shallow_copy_type", "_local_scalar_dense", "_to_copy", "_unsafe_view",
      "argmax", "argmin", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors",
      "cudnn_is_acceptable", "data", "is_pinned", "is_same_size", "is_set_to", "isfinite",
      "isinf", "isnan", "item", "meshgrid", "record_stream", "result_type", "set_", "size",
      "stride", "unsafe_chunk", "unsafe_split", "unsafe_split_with_sizes"});
  // clang-format on
  return table;
}

}  // namespace

const std::unordered_map<std::string_view, Rule>& rule_table() {
  static const auto* table = new auto(make_rule_table());
  return *table;
}

Rule rule_for(std::string_view name, std::string_view overload) {
  constexpr std::string_view kNamespace = "aten::";
  if (name.substr(0, kNamespace.size()) != kNamespace) return Rule::fp32;
  name.remove_prefix(kNamespace.size());
  const auto& table = rule_table();
  auto found = table.find(std::string(name).append(".").append(overload));
  if (found == table.end()) found = table.find(name);
  return found == table.end() ? Rule::fp32 : found->second;
}

}  // namespace mezzo::detail::autocast
