#include "autocast/fusion/lazy_tensor.h"

#include <c10/util/accumulate.h>
#include <c10/util/strides.h>

#include "autocast/fusion/consumers.h"
#include "autocast/fusion/lazy_storage.h"
#include "autocast/fusion/region_lazy_tensors.h"
#include "torch_compat/hooked_tensor.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::autocast {
namespace {

std::shared_ptr<LazyStorage> lazy_storage_of(const at::Tensor& tensor) {
  return std::static_pointer_cast<LazyStorage>(compat::pointer_hook_of(tensor));
}

}  // namespace

at::Tensor make_lazy(std::shared_ptr<Expression> expression, const at::TensorOptions& options,
                     c10::IntArrayRef sizes, c10::IntArrayRef strides) {
  register_consumers();
  const c10::InferenceMode no_inference(false);
  c10::Storage storage(c10::Storage::use_byte_size_t(),
                       c10::multiply_integers(sizes) * options.dtype().itemsize(),
                       at::DataPtr(nullptr, options.device()));
  const bool is_self_contained = expression->may_outlive_region() && !expression->has_inputs();
  auto lazy_storage =
      std::make_shared<LazyStorage>(std::move(expression), storage, options.dtype().toScalarType());
  if (!is_self_contained) add_to_region(lazy_storage);
  at::Tensor tensor =
      compat::make_hooked_tensor(std::move(lazy_storage), std::move(storage), options);
  const c10::DimVector contiguous = c10::contiguous_strides(sizes);
  compat::set_geometry(tensor, sizes, strides.empty() ? c10::IntArrayRef(contiguous) : strides,
                       /*offset=*/0);
  return tensor;
}

std::shared_ptr<Expression> any_expression_of(const at::Tensor& tensor) {
  const std::shared_ptr<LazyStorage> lazy = lazy_storage_of(tensor);
  if (!lazy || tensor.is_neg() || !lazy->is_on_current_stream()) return {};
  return lazy->expression();
}

at::Tensor values_as(const at::Tensor& tensor, c10::ScalarType type) {
  at::Tensor full;
  if (tensor.scalar_type() != type && any_expression_of(tensor)) {
    const auto elements = static_cast<int64_t>(compat::storage_as_it_is(tensor).nbytes());
    full = lazy_storage_of(tensor)->whole_as(type, elements / tensor.element_size());
  }
  if (!full.defined()) {
    const compat::PlainOps plain;
    return tensor.tensor_data().to(type);
  }
  at::Tensor alias = full.tensor_data();
  compat::set_geometry(alias, tensor.sizes(), tensor.strides(),
                       full.storage_offset() + tensor.storage_offset());
  return alias;
}

void set_expression(const at::Tensor& tensor, std::shared_ptr<Expression> expression) {
  lazy_storage_of(tensor)->set_expression(std::move(expression));
}

void materialize(const at::Tensor& tensor) {
  if (const auto lazy = lazy_storage_of(tensor)) lazy->materialize();
}

bool has_aliases(const at::Tensor& tensor, size_t harmless) {
  if (!tensor.is_view()) return compat::storage_as_it_is(tensor).use_count() > 1 + harmless;
  return tensor._base().use_count() > 1 ||
         compat::storage_as_it_is(tensor).use_count() > 2 + harmless;
}

}  // namespace mezzo::detail::autocast
