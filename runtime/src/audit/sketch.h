#pragma once

#include <ATen/core/Tensor.h>

#include "audit/record.h"

namespace mezzo::detail::audit {

/// A gradient's norm and its count sketch, by which two runs can compare it without keeping it.
/// Distances between sketches are within about 5% of those between the gradients.
audit_record::Gradient sketch_of(const at::Tensor& gradient, int parameter);

}  // namespace mezzo::detail::audit
