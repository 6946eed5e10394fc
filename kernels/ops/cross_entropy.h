#pragma once

#include <cstdint>

#include "mezzo/kernels/rows.h"
#include "ops/copy.h"
#include "ops/kernel_inline.h"
#include "ops/matrix.h"

namespace mezzo::kernels {

MEZZO_KERNEL_INLINE bool has_loss(const Labels& labels, int64_t target) {
  return target != labels.ignore_index && target >= 0 && target < labels.classes;
}

MEZZO_KERNEL_INLINE float weight_of(const Labels& labels, int64_t target) {
  return labels.class_weights != nullptr ? labels.class_weights[target] : 1;
}

/// The weights that a row reads for every class. Only smoothing needs any.
MEZZO_KERNEL_INLINE const float* smoothing_weights(const Labels& labels) {
  return labels.smoothing != 0 ? labels.class_weights : nullptr;
}

template <typename Logit>
struct CrossEntropy {
  static constexpr const char* kName = "cross_entropy";
  using Narrowest = Logit;

  Matrix<const Logit> input;
  Labels labels;
  RowLosses out;

  MEZZO_KERNEL_INLINE uintptr_t addresses(int64_t row, int64_t at) const {
    return address_of(input, row, at) | address_of(smoothing_weights(labels), at);
  }
};

template <typename Logit, typename Gradient>
struct CrossEntropyGradient {
  static constexpr const char* kName = "cross_entropy_gradient";
  using Narrowest = Narrower<Logit, Gradient>;

  Matrix<const Logit> input;
  Labels labels;
  LossSeeds seeds;
  Matrix<Gradient> out;

  MEZZO_KERNEL_INLINE uintptr_t addresses(int64_t row, int64_t at) const {
    return address_of(input, row, at) | address_of(out, row, at) |
           address_of(smoothing_weights(labels), seeds.first_class + at);
  }
};

}  // namespace mezzo::kernels
