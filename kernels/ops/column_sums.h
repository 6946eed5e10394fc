#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/matrix.h"

namespace mezzo::kernels {

/// Where an operation's one or two sums go: a row of each for every band of the input's rows.
struct BandSums {
  int64_t band_rows;
  float* first;
  float* second;  ///< Optional.
};

/// Even no rows make a band, whose sums are 0.
inline int64_t bands_in(int64_t rows, int64_t band_rows) {
  return std::max<int64_t>((rows + band_rows - 1) / band_rows, 1);
}

template <typename Element>
struct ColumnSums {
  static constexpr const char* kName = "column_sums";
  using Narrowest = Element;

  Matrix<const Element> input;

  uintptr_t addresses() const { return row_addresses(input); }
};

}  // namespace mezzo::kernels
