#include "autocast/fusion/type_changes.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>

#include "autocast/fusion/fused_backward.h"
#include "autocast/fusion/graph/scope.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/operands.h"
#include "autocast/fusion/region_lazy_tensors.h"
#include "autocast/region.h"
#include "env/backends.h"
#include "torch_compat/autograd_internals.h"

namespace mezzo::detail::autocast {
namespace {

at::Tensor lazy_copy(const at::Tensor& source, c10::ScalarType type) {
  return make_lazy(std::make_shared<Copied>(source), source.options().dtype(type), source.sizes(),
                   source.is_non_overlapping_and_dense() ? source.strides() : c10::IntArrayRef());
}

/// Whether the program has no other way to write the tensor's memory.
bool is_out_of_reach(const at::Tensor& tensor) {
  return owns_memory(tensor) && tensor.use_count() == 1 &&
         !has_aliases(tensor, aliases_in_expressions(tensor));
}

class TypeChangeBackward final : public FusedBackward {
 public:
  explicit TypeChangeBackward(c10::ScalarType input_type) : input_type_(input_type) {}
  std::string name() const override { return "mezzo::CastBackward"; }

 private:
  variable_list gradients(const at::Tensor& of_result, const variable_list& /*saved*/) override {
    return {input_type_ == c10::kFloat ? widened(of_result) : values_as(of_result, input_type_)};
  }

  variable_list gradients_with_graph(const at::Tensor& of_result,
                                     const variable_list& /*saved*/) override {
    return {of_result.to(input_type_)};
  }

  c10::ScalarType input_type_;
};

at::Tensor as_cast_of(const at::Tensor& input, at::Tensor result) {
  if (is_recorded({input})) record<TypeChangeBackward>(result, {input}, input.scalar_type());
  return result;
}

}  // namespace

at::Tensor Copied::compute(c10::ScalarType type) const {
  const at::TensorOptions options = source_.options().dtype(type);
  at::Tensor values = source_.is_non_overlapping_and_dense()
                          ? at::empty_strided(source_.sizes(), source_.strides(), options)
                          : at::empty(source_.sizes(), options);
  values.copy_(source_);
  return values;
}

at::Tensor Copied::stored_as(c10::ScalarType type) const {
  const bool serves = source_.scalar_type() == type && source_.is_non_overlapping_and_dense();
  return serves ? source_ : at::Tensor();
}

at::Tensor widened(const at::Tensor& low) {
  // In a backward pass that defers its ops, any cast is lazy.
  const bool is_deferred =
      current_mode() == RegionMode::off && graph::Scope::deferring() != nullptr;
  if (is_deferred || !can_fuse(low) || !env::is_16_bit(low.scalar_type()) || low.numel() == 0 ||
      !low.is_non_overlapping_and_dense() || !is_out_of_reach(low) ||
      env::is_capturing_graph(low.device())) {
    return low.to(c10::kFloat);
  }
  return as_cast_of(low, lazy_copy(low, c10::kFloat));
}

at::Tensor narrowed(const at::Tensor& lazy, c10::ScalarType type) {
  return can_fuse(lazy) ? as_cast_of(lazy, values_as(lazy, type)) : lazy.to(type);
}

bool holds_16_bit_values(const at::Tensor& tensor) {
  return env::is_16_bit(tensor.scalar_type()) || expression_of<Copied>(tensor);
}

at::Tensor as_stored(const at::Tensor& tensor) {
  const std::shared_ptr<Copied> copied = expression_of<Copied>(tensor);
  return values_as(tensor, copied ? copied->source().scalar_type() : tensor.scalar_type());
}

at::Tensor snapshot_of(const at::Tensor& tensor) {
  at::Tensor snapshot = lazy_copy(as_stored(tensor), tensor.scalar_type());
  if (is_recorded({tensor})) {
    compat::share_history(snapshot, tensor);
  }
  return snapshot;
}

at::Tensor values_of_snapshot(const at::Tensor& snapshot) {
  const std::shared_ptr<Copied> copied = expression_of<Copied>(snapshot);
  if (!copied) return snapshot.tensor_data();
  copied->check_inputs();
  return copied->source();
}

}  // namespace mezzo::detail::autocast
