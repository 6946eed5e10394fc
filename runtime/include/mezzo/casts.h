// Explicit casts, for models with 16-bit weights that run outside any region.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <utility>

#include "mezzo/export.h"
#include "mezzo/upcast.h"

namespace mezzo {
namespace detail {

MEZZO_API void lower_tensor(at::Tensor& tensor);
MEZZO_API void cast_tensor(at::Tensor& tensor, c10::ScalarType type);

}  // namespace detail

/// Replaces a 16-bit type that the program names. Returns the run's 16-bit type, or fp32 under fp32
/// and inside mezzo::fp32. Under `auto` the first type so named becomes the run's. Other types are
/// returned unchanged.
MEZZO_API c10::ScalarType dtype(c10::ScalarType preferred);

/// A copy of `value` whose fp32 and 16-bit tensors have the run's 16-bit type, in the containers
/// that mezzo::upcast knows. It casts nothing under fp32, inside mezzo::fp32, or on a device whose
/// work stays in fp32.
template <class T>
T lower(T value) {
  detail::EachTensor::apply(value, detail::lower_tensor);
  return value;
}

/// A copy of `value` whose fp32 and 16-bit tensors have `type`, whatever the precision.
template <class T>
T cast(T value, c10::ScalarType type) {
  detail::EachTensor::apply(value, [&](at::Tensor& tensor) { detail::cast_tensor(tensor, type); });
  return value;
}

template <class T>
T cast(T value, caffe2::TypeMeta type) {
  return mezzo::cast(std::move(value), type.toScalarType());
}

/// An additive mask, in its own type, whose finite values survive a cast to the run's type with
/// room left for scores and a second mask.
MEZZO_API at::Tensor saturate(const at::Tensor& mask);

inline std::optional<at::Tensor> saturate(const std::optional<at::Tensor>& mask) {
  return mask ? std::optional(mezzo::saturate(*mask)) : std::nullopt;
}

}  // namespace mezzo
