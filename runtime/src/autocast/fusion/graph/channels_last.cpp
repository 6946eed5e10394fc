#include "autocast/fusion/graph/channels_last.h"

#include <string_view>
#include <unordered_set>

#include "autocast/context.h"
#include "autocast/fusion/graph/call.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/operands.h"

namespace mezzo::detail::autocast::graph {
namespace {

// The floats in an AVX2 register.
constexpr int64_t kVectorChannels = 8;

bool is_relaid(const at::Tensor& tensor) {
  const auto expression = expression_of<NodeExpression>(tensor);
  const auto lock = lock_graph();
  return expression && expression->node()->is_relaid;
}

at::Tensor in_channels_last(const at::Tensor& image) {
  const Value value = lazy_value_of(image);
  if (!value) return values_to_read(image).contiguous(c10::MemoryFormat::ChannelsLast);
  return stored_values(value, strides_in_format(value.sizes, c10::MemoryFormat::ChannelsLast));
}

}  // namespace

LayoutUse layout_use_of(const c10::FunctionSchema& schema) {
  // clang-format off
  static const std::unordered_set<std::string_view> either{
      "aten::_adaptive_avg_pool2d", "aten::_adaptive_avg_pool2d_backward",
      "aten::avg_pool2d", "aten::avg_pool2d_backward",
      "aten::max_pool2d_with_indices_backward",
      "aten::upsample_bilinear2d", "aten::upsample_bilinear2d_backward",
      "aten::upsample_nearest2d", "aten::upsample_nearest2d_backward"};
  // clang-format on
  if (!schema.overload_name().empty()) return LayoutUse::as_given;
  if (schema.name() == "aten::convolution" || schema.name() == "aten::convolution_backward")
    return LayoutUse::prefers_channels_last;
  if (schema.name() == "aten::max_pool2d_with_indices") return LayoutUse::vectorizes_channels;
  return either.count(schema.name()) != 0 ? LayoutUse::takes_either : LayoutUse::as_given;
}

at::Tensor lowered_image(Context& context, const at::Tensor& image) {
  Scope* scope = Scope::deferring();
  if (scope == nullptr || image.dim() != 4 || !can_fuse(image) || image.requires_grad() ||
      !image.is_contiguous() || image.key_set().has(compat::kLazyKey) ||
      !context.fusions().apply(Fusion::layout, image.numel()) ||
      env::is_capturing_graph(image.device())) {
    return {};
  }
  const Value data{scope->borrow(image), Sizes(image.sizes()), Sizes(image.strides()),
                   image.storage_offset()};
  const Value low = copy_of(data, context.settings().low_type(), data.strides);
  store({{low.node, strides_in_format(low.sizes, c10::MemoryFormat::ChannelsLast)}});
  return tensor_for(low);
}

bool relay_images(Context& context, LayoutUse use, OpArguments& arguments) {
  if (use == LayoutUse::as_given || !context.fusions().is_on(Fusion::layout)) return false;
  c10::SmallVector<size_t, 3> images;
  bool pays = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const at::Tensor tensor = tensor_in(arguments[i]);
    if (!tensor.defined() || tensor.dim() != 4) continue;
    // A program that has chosen a layout keeps it.
    if (!is_ordinary_view(tensor) || tensor.numel() == 0 ||
        tensor.suggest_memory_format() != c10::MemoryFormat::Contiguous) {
      return false;
    }
    images.push_back(i);
    const bool is_faster = use == LayoutUse::prefers_channels_last ||
                           (use == LayoutUse::vectorizes_channels && tensor.is_cpu() &&
                            tensor.size(1) >= kVectorChannels);
    pays = pays || is_relaid(tensor) ||
           (is_faster && context.fusions().apply(Fusion::layout, tensor.numel()));
  }
  if (use == LayoutUse::prefers_channels_last) {
    if (images.size() < 2 || !env::is_16_bit(arguments[0].toTensor().scalar_type())) return false;
    images.pop_back();  // The weight, which the library lays out as it likes.
  }
  if (!pays) return false;
  for (const size_t i : images) arguments.set(i, in_channels_last(arguments[i].toTensor()));
  return true;
}

}  // namespace mezzo::detail::autocast::graph
