// The arguments of the kernels that work on a matrix, row by row.
#pragma once

#include <cstdint>

#include "mezzo/kernels/dtype.h"

namespace mezzo::kernels {

/// The elements of a row are neighbours. `stride` counts elements from one row to the next.
struct Rows {
  const void* data = nullptr;
  Dtype type = Dtype::fp32;
  int64_t count = 0;
  int64_t columns = 0;
  int64_t stride = 0;
};

/// fp32 values in two halves. The bits of each are `(high << 16) + low`.
struct SplitRows {
  Rows high;                     ///< Of type bf16.
  const int16_t* low = nullptr;  ///< With the stride of `high`. Null if all are zero.
};

/// A contiguous matrix with the shape of a kernel's input, which it does not overlap.
struct RowsOut {
  void* data = nullptr;
  Dtype type = Dtype::fp32;
};

/// With p = softmax(z), weights w and C classes, a row whose target is y has the loss
///   -(1 - smoothing) w[y] log p[y] - smoothing / C * sum over c of w[c] log p[c].
/// An ignored row has loss 0 and gradient 0, whatever its logits. Any other target outside [0, C)
/// gives NaN for both, and nothing is read for it.
struct Labels {
  const int64_t* targets = nullptr;      ///< One for each row.
  const float* class_weights = nullptr;  ///< If null, each is 1.
  const float* weight_sum = nullptr;     ///< The sum of `class_weights`, if there are any.
  int64_t classes = 0;
  int64_t ignore_index = -100;
  float smoothing = 0;
};

/// log p = (z - largest) - log_sum. Kept apart, so that large logits lose no digits.
struct SoftmaxScale {
  float largest;
  float log_sum;
};

/// Each has one element for each row.
struct RowLosses {
  float* losses = nullptr;
  float* weights = nullptr;  ///< w[y], or 0 if the row is ignored. A mean divides by their sum.
  SoftmaxScale* scales = nullptr;
};

/// What the gradient of some columns needs to know of the whole rows.
struct LossSeeds {
  const SoftmaxScale* scales = nullptr;
  const float* factors = nullptr;  ///< The gradient of each row's loss.
  int64_t first_class = 0;         ///< The class of the first column.
};

}  // namespace mezzo::kernels
