#pragma once

#include <ATen/TensorUtils.h>

#include <optional>

namespace mezzo::detail::compat {

/// The strides that `view(wanted)` would give. Empty if it would throw.
inline std::optional<c10::DimVector> strides_of_view(c10::IntArrayRef sizes,
                                                     c10::IntArrayRef strides,
                                                     const c10::DimVector& wanted) {
  return at::detail::computeStride(sizes, strides, wanted);
}

}  // namespace mezzo::detail::compat
