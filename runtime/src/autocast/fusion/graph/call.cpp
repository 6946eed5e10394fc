#include "autocast/fusion/graph/call.h"

#include <cmath>

#include "autocast/context.h"
#include "autocast/fusion/graph/tensors.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/operands.h"
#include "autocast/region.h"
#include "torch_compat/raw_pointers.h"
#include "torch_compat/streams.h"
#include "torch_compat/views.h"

namespace mezzo::detail::autocast::graph {
namespace {

/// Leaves room for the loops that views split.
constexpr int64_t kMostDimensions = 6;

/// LibTorch passes numbers as such tensors, to an op on any device.
bool is_number(const at::Tensor& tensor) {
  return tensor.dim() == 0 && tensor.is_cpu() && !tensor.key_set().has(compat::kLazyKey) &&
         !tensor.is_complex() && !compat::is_proxy(tensor);
}

bool fits_fp32(const c10::Scalar& number) {
  return !number.isComplex() && !number.isSymbolic() &&
         std::isfinite(number.toDouble()) == std::isfinite(static_cast<float>(number.toDouble()));
}

}  // namespace

Call::Call(Context& context, Scope& scope, const OpArguments& arguments, const at::Tensor& written)
    : context_(context), scope_(scope), arguments_(arguments), written_(written) {
  arguments.for_each_tensor([&](const at::Tensor& tensor) { consider(tensor); });
}

Results Call::results_by(const Formula& formula) {
  if (!can_be_held_ || !is_worthwhile_ || env::is_capturing_graph(*device_)) return {};
  for (size_t i = 0; i < arguments_.size(); ++i) {
    if (arguments_[i].isScalar() && !fits_fp32(arguments_[i].toScalar())) return {};
  }
  if (arguments_.any_tensor(
          [](const at::Tensor& each) { return is_number(each) && !fits_fp32(each.item()); }))
    return {};
  Results results = formula(*this);
  // An idle region would round otherwise, so its second call would differ from its first.
  if (!results.empty()) ask_for_rules();
  for (const Value& result : results) {
    if (result && !result.node->stream) result.node->stream = compat::current_stream(*device_);
  }
  return results;
}

void Call::consider(const at::Tensor& tensor) {
  can_be_held_ &= is_ordinary_view(tensor) && tensor.dim() <= kMostDimensions;
  if (!can_be_held_ || is_number(tensor)) return;
  can_be_held_ &= is_node_type(tensor.scalar_type()) && tensor.numel() > 0 &&
                  device_.value_or(tensor.device()) == tensor.device();
  device_ = tensor.device();
  largest_ = std::max(largest_, tensor.numel());
  if (!context_.fusions().apply(Fusion::general, tensor.numel())) {
    is_worthwhile_ = is_worthwhile_ || is_pending(tensor);
    return;
  }
  // An op on nothing but weights and data has no neighbour to be fused with.
  is_worthwhile_ = is_worthwhile_ || any_expression_of(tensor) || !scope_.may_be_in_program() ||
                   !is_leaf_or_view(tensor);
}

bool Call::has(size_t index) const {
  return !arguments_[index].isNone() && (!arguments_[index].isTensor() || tensor(index).defined());
}

Value Call::operator[](size_t index) {
  return arguments_[index].isTensor() ? value_of(tensor(index)) : Term(number(index));
}

bool Call::can_borrow(const at::Tensor& tensor) const {
  if (written_.defined() && tensor.is_same(written_)) return true;
  const c10::Storage& storage = compat::storage_as_it_is(tensor);
  if (compat::is_proxy(tensor) || !env::is_librarys_memory(storage)) return false;
  if (!scope_.may_be_in_program()) return true;
  // A lazy tensor that has been materialized may have given out its pointer.
  if (compat::has_given_pointer(storage) || tensor.key_set().has(compat::kLazyKey)) return false;
  const at::Tensor base = compat::base_of(tensor);
  return base.requires_grad() || !context_.params.name_of(base).empty() ||
         context_.buffer_journal.buffer_behind(base).buffer.defined();
}

Value Call::value_of(const at::Tensor& tensor) {
  if (is_number(tensor)) return Term(tensor.item<double>());
  if (Value value = lazy_value_of(tensor)) return value;
  materialize(tensor);
  Value value{nullptr, Sizes(tensor.sizes()), Sizes(tensor.strides()), tensor.storage_offset()};
  if (!can_borrow(tensor)) {
    // A copy of this size moves less than storing the result would.
    if (value.distinct_elements() * tensor.element_size() <= largest_) {
      const at::Tensor copy =
          compat::view_of(compat::storage_as_it_is(tensor), tensor.scalar_type(),
                          value.distinct_sizes(), value.strides, value.offset)
              .clone();
      return expand(value_over(copy), value.sizes);
    }
    must_run_now_ = true;
  }
  value.node = scope_.borrow(tensor);
  return value;
}

void Call::write(std::initializer_list<std::pair<size_t, Value>> targets,
                 c10::ArrayRef<NodePtr> wanted_next) {
  std::vector<Result> results;
  for (const auto& [index, value] : targets) results.push_back(result_in(tensor(index), value));
  store(std::move(results), wanted_next);
}

Sizes strides_in_format(c10::IntArrayRef sizes, c10::MemoryFormat format) {
  if (format == c10::MemoryFormat::ChannelsLast)
    return Sizes(c10::get_channels_last_strides_2d(sizes));
  if (format == c10::MemoryFormat::ChannelsLast3d)
    return Sizes(c10::get_channels_last_strides_3d(sizes));
  return c10::contiguous_strides(sizes);
}

}  // namespace mezzo::detail::autocast::graph
