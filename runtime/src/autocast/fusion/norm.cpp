#include "autocast/fusion/norm.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/rms_norm.h>
#include <c10/util/accumulate.h>

#include <limits>

#include "autocast/context.h"
#include "autocast/fusion/expression.h"
#include "autocast/fusion/fused_backward.h"
#include "autocast/fusion/fusions.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/operands.h"
#include "autocast/fusion/type_changes.h"
#include "autocast/widening.h"
#include "env/backends.h"

namespace mezzo::detail::autocast {
namespace {

struct NormShape {
  int64_t columns;
  double epsilon;
  bool centers;

  kernels::Norm with(const at::Tensor& weight, const at::Tensor& bias) const {
    return {floats_in(weight), floats_in(bias), static_cast<float>(epsilon), centers};
  }
};

/// The kernels take one 16-bit type at a time. The other may come from another engine's region.
bool can_pair(c10::ScalarType a, c10::ScalarType b) {
  return a == b || a == c10::kFloat || b == c10::kFloat;
}

class Normed final : public Expression {
 public:
  Normed(const at::Tensor& input, const at::Tensor& weight, const at::Tensor& bias, NormShape shape)
      : input_(watch(input)), weight_(watch(weight)), bias_(watch(bias)), shape_(shape) {}

  at::Tensor compute(c10::ScalarType type) const override {
    if (!can_pair(input_.scalar_type(), type)) return compute(c10::kFloat).to(type);
    at::Tensor result = at::empty(input_.sizes(), input_.options().dtype(type));
    const at::Tensor matrix = as_matrix(input_, shape_.columns);
    env::Kernels(input_.device())
        ->norm(rows_of(matrix), shape_.with(weight_, bias_), rows_into(result));
    return result;
  }

 private:
  at::Tensor input_, weight_, bias_;
  NormShape shape_;
};

class NormBackward final : public FusedBackward {
 public:
  /// The positions of the node's inputs, and of its saved tensors.
  enum Input { kInput, kWeight, kBias };

  explicit NormBackward(NormShape shape) : shape_(shape) {}
  std::string name() const override { return "mezzo::NormBackward"; }

 private:
  variable_list gradients(const at::Tensor& of_result, const variable_list& saved) override {
    variable_list found(saved.size());
    const auto place = [&](Input which) -> void* {
      if (!wants(which)) return nullptr;
      found[which] = at::empty(saved[which].sizes(), saved[which].options());
      return found[which].mutable_data_ptr();
    };
    const kernels::NormGradients out{place(kInput), static_cast<float*>(place(kWeight)),
                                     static_cast<float*>(place(kBias))};
    const at::Tensor input = as_matrix(saved[kInput], shape_.columns);
    const at::Tensor stored = as_stored(of_result);
    const at::Tensor gradient = as_matrix(
        can_pair(input.scalar_type(), stored.scalar_type()) ? stored : of_result, shape_.columns);
    env::Kernels(input.device())
        ->norm_gradient(rows_of(input), shape_.with(saved[kWeight], {}), rows_of(gradient), out);
    return found;
  }

  variable_list gradients_with_graph(const at::Tensor& of_result,
                                     const variable_list& saved) override {
    const auto normed = [&](const variable_list& inputs) {
      const auto flat = [&](Input which) {
        return inputs[which].defined() ? std::optional(inputs[which].flatten()) : std::nullopt;
      };
      const at::Tensor input = inputs[kInput].reshape({-1, shape_.columns}).to(c10::kFloat);
      return shape_.centers
                 ? at::layer_norm(input, shape_.columns, flat(kWeight), flat(kBias), shape_.epsilon)
                 : at::rms_norm(input, shape_.columns, flat(kWeight), shape_.epsilon);
    };
    return differentiate(normed, saved, of_result.reshape({-1, shape_.columns}));
  }

  NormShape shape_;
};

/// Both ops start with the input, the shape that is normalised, and the weight.
at::Tensor fused_norm(Context& context, const OpArguments& arguments, at::Tensor bias,
                      double epsilon, bool centers) {
  const at::Tensor& given = arguments[0].toTensor();
  at::Tensor weight = tensor_in(arguments[2]);
  if (!context.fusions().apply(Fusion::norm, given.numel()) || !can_fuse(given) ||
      !is_recorded({given, weight, bias})) {
    return {};
  }
  const c10::DimVector sizes = arguments[1].toDimVector();
  if (sizes.empty() || sizes.size() > given.sizes().size() ||
      given.sizes().slice(given.dim() - sizes.size()) != c10::IntArrayRef(sizes)) {
    return {};
  }
  for (at::Tensor* vector : {&weight, &bias}) {
    if (!vector->defined()) continue;
    if (env::is_16_bit(vector->scalar_type())) *vector = to_fp32(context, *vector);
    if (!can_fuse(*vector, given.device()) || vector->sizes() != c10::IntArrayRef(sizes) ||
        !vector->is_contiguous()) {
      return {};
    }
  }

  materialize(given);
  const at::Tensor input = given.contiguous();
  const NormShape shape{c10::multiply_integers(sizes), epsilon, centers};
  at::Tensor result = make_lazy(std::make_shared<Normed>(input, weight, bias, shape),
                                input.options().dtype(c10::kFloat), input.sizes());
  record<NormBackward>(result, {input, weight, bias}, shape).save({input, weight, bias});
  // The program may refill its own data through a pointer.
  if (is_leaf_or_view(input) || !owns_memory(input)) materialize(result);
  return result;
}

}  // namespace

at::Tensor fused_layer_norm(Context& context, const OpArguments& arguments) {
  return fused_norm(context, arguments, tensor_in(arguments[3]), arguments[4].toDouble(),
                    /*centers=*/true);
}

at::Tensor fused_rms_norm(Context& context, const OpArguments& arguments) {
  const double epsilon =
      arguments[3].isNone() ? std::numeric_limits<float>::epsilon() : arguments[3].toDouble();
  return fused_norm(context, arguments, {}, epsilon, /*centers=*/false);
}

}  // namespace mezzo::detail::autocast
