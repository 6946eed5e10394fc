// How a tensor differs from the values that fp32 gives. Large tensors are sampled.
#pragma once

#include <ATen/core/Tensor.h>

#include "audit/record.h"

namespace mezzo::detail::audit {

/// The relative L2 error, at most 1. Masks and values that are not finite are left out.
double error_of(const at::Tensor& actual, const at::Tensor& exact);

/// Fills in the counts, `error`, `largest` and `exponents`. Overflows are counted in full. `exact`
/// is undefined if it is not known.
audit_record::Values measure(const at::Tensor& actual, const at::Tensor& exact);

/// The share of `values` that `type` cannot hold, or 0 unless all are whole numbers.
double whole_numbers_changed(const at::Tensor& values, c10::ScalarType type);

}  // namespace mezzo::detail::audit
