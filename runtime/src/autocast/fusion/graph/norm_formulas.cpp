// Layer, batch and group norms, forward and backward. LibTorch has one op for each, so they are
// spelled out here in the arithmetic that a norm written by hand would use.
#include <algorithm>
#include <numeric>

#include "autocast/context.h"
#include "autocast/fusion/graph/call.h"

namespace mezzo::detail::autocast::graph {
namespace {

Sizes dimensions_between(int64_t first, int64_t end) {
  Sizes dimensions(end - first);
  std::iota(dimensions.begin(), dimensions.end(), first);
  return dimensions;
}

/// Whether each of these optional arguments is fp32 and has this shape.
bool are_vectors(const Call& call, std::initializer_list<size_t> positions,
                 c10::IntArrayRef sizes) {
  return std::all_of(positions.begin(), positions.end(), [&](size_t i) {
    return !call.has(i) ||
           (call.tensor(i).scalar_type() == c10::kFloat && call.tensor(i).sizes() == sizes);
  });
}

/// An optional argument in another shape, or else a number.
Value vector_or(Call& call, size_t index, c10::IntArrayRef sizes, double otherwise) {
  return call.has(index) ? reshape(call[index], sizes) : Term(otherwise);
}

Value as_result(const Value& value, c10::IntArrayRef sizes) {
  return contiguous(reshape(value, sizes), c10::kFloat);
}

/// A value for each channel is cheaper to load than to compute again at each pixel.
Value kept(const Value& value) {
  Value copy = copy_of(value, c10::kFloat, c10::contiguous_strides(value.sizes));
  copy.node->is_kept = true;
  return copy;
}

/// Undefined for the gradients that the op's last argument does not ask for.
Results wanted_gradients(const Call& call, Results gradients) {
  const c10::List<bool> mask = call.argument(call.arguments().size() - 1).toBoolList();
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!mask[i]) gradients[i] = {};
  }
  return gradients;
}

/// (input, normalized_shape, weight, bias, eps)
Results layer_norm(Call& call) {
  const at::Tensor& input = call.tensor(0);
  const Sizes shape = call.argument(1).toDimVector();
  const int64_t first = input.dim() - static_cast<int64_t>(shape.size());
  if (shape.empty() || first < 0 || input.sizes().slice(first) != c10::IntArrayRef(shape) ||
      input.scalar_type() != c10::kFloat || !are_vectors(call, {2, 3}, shape)) {
    return {};
  }
  const Sizes row = dimensions_between(first, input.dim());
  const Value x = call[0], centre = mean(x, row), centred = x - centre;
  const Value scale = rsqrt(mean(centred * centred, row) + call.number(4));
  Value y = centred * scale;
  if (call.has(2)) y = call.has(3) ? multiply_add(y, call[2], call[3]) : y * call[2];
  if (!call.has(2) && call.has(3)) y = y + call[3];
  return {contiguous(y, c10::kFloat), contiguous(centre, c10::kFloat),
          contiguous(scale, c10::kFloat)};
}

/// (gradient, input, normalized_shape, mean, rstd, weight, bias, output_mask)
Results layer_norm_backward(Call& call) {
  const at::Tensor& input = call.tensor(1);
  const Sizes shape = call.argument(2).toDimVector();
  if (input.scalar_type() != c10::kFloat) return {};
  const int64_t first = input.dim() - static_cast<int64_t>(shape.size());
  const Sizes row = dimensions_between(first, input.dim()), column = dimensions_between(0, first);
  const Value gradient = call[0], scale = call[4], normed = (call[1] - call[3]) * scale;
  const Value weighted = call.has(5) ? gradient * call[5] : gradient;
  const Value along = multiply_add(normed, mean(weighted * normed, row), mean(weighted, row));
  return wanted_gradients(call, {contiguous((weighted - along) * scale, c10::kFloat),
                                 as_result(sum(gradient * normed, column), shape),
                                 as_result(sum(gradient, column), shape)});
}

struct Moments {
  Value mean, variance;
};

/// Takes one pass. It measures from an element in the middle, so that a large mean does not cancel.
Moments moments_of(const Value& x, c10::IntArrayRef dimensions) {
  Value pivot = x;
  for (const int64_t d : dimensions) pivot = narrow(pivot, d, x.sizes[d] / 2, 1);
  const Value offset = x - pivot, shift = mean(offset, dimensions);
  return {pivot + shift, maximum(mean(offset * offset, dimensions) - shift * shift, 0)};
}

/// Whether the input has one of the layouts that LibTorch's norms keep.
bool is_image(const at::Tensor& input) {
  return input.dim() >= 2 && input.is_floating_point() &&
         input.is_contiguous(input.suggest_memory_format());
}

Value like(const at::Tensor& input, const Value& value) {
  return laid_out(value, input.scalar_type(),
                  strides_in_format(input.sizes(), input.suggest_memory_format()));
}

/// The shape of a value for each channel, and the other dimensions.
std::pair<Sizes, Sizes> channels_of(const at::Tensor& input) {
  Sizes shape(input.dim(), 1), others = dimensions_between(1, input.dim());
  shape[1] = input.size(1);
  others.front() = 0;
  return {shape, others};
}

/// (input, weight, bias, running_mean, running_var, training, momentum, eps)
Results batch_norm(Call& call) {
  const at::Tensor& input = call.tensor(0);
  const bool trains = call.argument(5).toBool(), runs = call.has(3) && call.has(4);
  // With no fp32 vector, LibTorch's statistics have the input's type.
  if (!is_image(input) || !are_vectors(call, {1, 2, 3, 4}, input.size(1)) ||
      call.has(3) != call.has(4) ||
      (!runs && (!trains || (!call.has(1) && input.scalar_type() != c10::kFloat)))) {
    return {};
  }
  const auto [shape, others] = channels_of(input);
  const int64_t count = input.numel() / input.size(1);
  if (trains && count == 1) return {};
  const Value x = call[0];
  const Moments running =
      runs ? Moments{reshape(call[3], shape), reshape(call[4], shape)} : Moments();
  const Moments used = trains ? moments_of(x, others) : running;
  const Value centre = kept(used.mean), inverse = kept(rsqrt(used.variance + call.number(7)));
  const Value scale = kept(inverse * vector_or(call, 1, shape, 1));
  const Value shift = kept(vector_or(call, 2, shape, 0) - centre * scale);
  if (trains && runs) {
    const double momentum = call.number(6),
                 unbiased = static_cast<double>(count) / static_cast<double>(count - 1);
    const auto blend = [&](const Value& old, const Value& now) {
      return reshape(multiply_add(now, momentum, old * (1 - momentum)), input.size(1));
    };
    call.write(
        {{3, blend(running.mean, centre)}, {4, blend(running.variance, used.variance * unbiased)}},
        shift.node);
  }
  return {like(input, multiply_add(x, scale, shift)), as_result(centre, input.size(1)),
          as_result(inverse, input.size(1))};
}

/// (gradient, input, weight, running_mean, running_var, mean, invstd, training, eps, output_mask)
Results batch_norm_backward(Call& call) {
  const at::Tensor& input = call.tensor(1);
  const bool trains = call.argument(7).toBool();
  if (!is_image(input) || !are_vectors(call, {2, 3, 4, 5, 6}, input.size(1))) return {};
  const auto [shape, others] = channels_of(input);
  const Value inverse =
      trains ? reshape(call[6], shape) : rsqrt(reshape(call[4], shape) + call.number(8));
  const Value gradient = call[0],
              normed = (call[1] - reshape(call[trains ? 5 : 3], shape)) * inverse;
  const Value of_weight = sum(gradient * normed, others), of_bias = sum(gradient, others);
  const double share = static_cast<double>(input.size(1)) / static_cast<double>(input.numel());
  const Value centred =
      trains ? gradient - multiply_add(normed, of_weight * share, of_bias * share) : gradient;
  return wanted_gradients(call,
                          {like(input, centred * (inverse * vector_or(call, 2, shape, 1))),
                           as_result(of_weight, input.size(1)), as_result(of_bias, input.size(1))});
}

/// A group norm first sums each channel of each image, which suits both layouts, and then each
/// group.
struct Groups {
  Groups(const at::Tensor& input, int64_t count)
      : pixels(dimensions_between(2, input.dim())),
        of_channels(input.dim(), 1),
        in_groups{input.size(0), count, input.size(1) / count} {
    std::copy_n(input.sizes().begin(), 2, of_channels.begin());
  }

  Value grouped(const Value& value) const { return reshape(value, in_groups); }
  Value for_pixels(const Value& value) const {
    return reshape(kept(expand(value, in_groups)), of_channels);
  }
  Value vector(Call& call, size_t index, double otherwise) const {
    return vector_or(call, index, c10::IntArrayRef(in_groups).slice(1), otherwise);
  }
  Sizes of_groups() const { return {in_groups[0], in_groups[1], 1}; }

  Sizes pixels, of_channels, in_groups;
};

bool has_groups(const at::Tensor& input, int64_t count) {
  return is_image(input) && input.scalar_type() == c10::kFloat && count > 0 &&
         input.size(1) % count == 0;
}

/// (input, weight, bias, N, C, HxW, group, eps)
Results group_norm(Call& call) {
  const at::Tensor& input = call.tensor(0);
  const int64_t count = call.argument(6).toInt();
  if (!has_groups(input, count) || !are_vectors(call, {1, 2}, input.size(1))) return {};
  const Groups groups(input, count);
  const Value x = call[0];
  const Moments channel = moments_of(x, groups.pixels);
  const Value means = groups.grouped(channel.mean), centre = mean(means, 2), apart = means - centre;
  const Value inverse =
      rsqrt(mean(multiply_add(apart, apart, groups.grouped(channel.variance)), 2) + call.number(7));
  const Value scale = inverse * groups.vector(call, 1, 1);
  const Value shift = groups.vector(call, 2, 0) - centre * scale;
  return {like(input, multiply_add(x, groups.for_pixels(scale), groups.for_pixels(shift))),
          as_result(centre, {input.size(0), count}), as_result(inverse, {input.size(0), count})};
}

/// (gradient, input, mean, rstd, weight, N, C, HxW, group, output_mask)
Results group_norm_backward(Call& call) {
  const at::Tensor& input = call.tensor(1);
  const int64_t count = call.argument(8).toInt();
  if (!has_groups(input, count) || call.tensor(0).sizes() != input.sizes()) return {};
  const Groups groups(input, count);
  const Value gradient = call[0], x = call[1], weight = groups.vector(call, 4, 1);
  const Value centre = reshape(call[2], groups.of_groups()),
              inverse = reshape(call[3], groups.of_groups());
  const Value of_bias = groups.grouped(sum(gradient, groups.pixels));
  const Value of_weight =
      (groups.grouped(sum(gradient * x, groups.pixels)) - of_bias * centre) * inverse;
  const Value factor = inverse * (-1 / static_cast<double>(call.argument(7).toInt()));
  const Value slope = mean(of_weight * weight, 2) * inverse * factor;
  const Value shift = mean(of_bias * weight, 2) * factor - slope * centre;
  const Value of_input =
      multiply_add(gradient, groups.for_pixels(inverse * weight),
                   multiply_add(x, groups.for_pixels(slope), groups.for_pixels(shift)));
  return wanted_gradients(call, {like(input, of_input), as_result(sum(of_weight, 0), input.size(1)),
                                 as_result(sum(of_bias, 0), input.size(1))});
}

}  // namespace

void add_norm_formulas(Formulas& formulas) {
  const auto add = [&](std::string_view name, Results (*formula)(Call&)) {
    formulas.emplace(name, [formula](Call& call) {
      return call.context().fusions().is_on(Fusion::norm) ? formula(call) : Results();
    });
  };
  add("native_layer_norm", layer_norm);
  add("native_layer_norm_backward", layer_norm_backward);
  add("native_batch_norm", batch_norm);
  add("native_batch_norm_backward", batch_norm_backward);
  add("native_group_norm", group_norm);
  add("native_group_norm_backward", group_norm_backward);
}

}  // namespace mezzo::detail::autocast::graph
