#pragma once

#include <cstdint>

#include "mezzo/kernels/rows.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels {

/// Rows whose type is known.
template <typename Element>
struct Matrix {
  Element* data;
  int64_t rows;
  int64_t columns;
  int64_t stride;

  MEZZO_KERNEL_INLINE Element* row(int64_t index) const { return data + index * stride; }
};

template <typename Element>
Matrix<const Element> matrix_of(const Rows& rows) {
  return {static_cast<const Element*>(rows.data), rows.count, rows.columns, rows.stride};
}

template <typename Element>
Matrix<Element> contiguous_like(const Rows& rows, void* data) {
  return {static_cast<Element*>(data), rows.count, rows.columns, rows.columns};
}

/// An absent array counts as aligned.
MEZZO_KERNEL_INLINE uintptr_t address_of(const float* values, int64_t at) {
  return values == nullptr ? 0 : reinterpret_cast<uintptr_t>(values + at);
}

template <typename Element>
MEZZO_KERNEL_INLINE uintptr_t address_of(const Matrix<Element>& matrix, int64_t row, int64_t at) {
  return matrix.data == nullptr ? 0 : reinterpret_cast<uintptr_t>(matrix.row(row) + at);
}

}  // namespace mezzo::kernels
