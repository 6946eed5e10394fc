// Small matrix products of bf16 pairs, summed in fp32. It has no guard, since it is compiled once
// for each target.
#include <hwy/highway.h>

#include <cstdint>

#include "cpu/attention_blocks.h"

// A Highway that does not say whether its dot product is native gets the portable one.
#undef MEZZO_NATIVE_BF16_PRODUCTS
#if defined(HWY_NATIVE_DOT_BF16) && HWY_NATIVE_DOT_BF16
#define MEZZO_NATIVE_BF16_PRODUCTS true
#else
#define MEZZO_NATIVE_BF16_PRODUCTS false
#endif

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE::attention_loops {

/// result[row][column] is the sum over `depth` pairs of left[row][pair] . right[pair][column].
struct Product {
  int64_t rows;     ///< Rounded up to kRowStep.
  int64_t columns;  ///< Rounded up to whole vectors.
  int64_t depth;
  const Pair* left;
  int64_t left_row_stride;
  int64_t left_pair_stride;
  const Pair* right;
  int64_t right_pitch;
  float* result;
  int64_t result_pitch;
  bool adds_to_result;
};

HWY_INLINE Values add_dot(hn::Vec<Pairs> a, hn::Vec<Pairs> b, Values sum) {
#if MEZZO_NATIVE_BF16_PRODUCTS
  const hn::Repartition<hwy::bfloat16_t, Floats> halves;
  Values rest = hn::Zero(Floats());
  sum = hn::ReorderWidenMulAccumulate(Floats(), hn::BitCast(halves, a), hn::BitCast(halves, b), sum,
                                      rest);
  return hn::RearrangeToOddPlusEven(sum, rest);
#else
  return hn::MulAdd(first_of(a), first_of(b), hn::MulAdd(second_of(a), second_of(b), sum));
#endif
}

/// The part of a product whose sums fit in registers.
template <int64_t kRows, int64_t kVectors>
HWY_INLINE void multiply_patch(const Product& product, int64_t row, int64_t column) {
  const Pair* left = product.left + row * product.left_row_stride;
  const Pair* right = product.right + column;
  float* result = product.result + row * product.result_pitch + column;
  Values sums[kRows * kVectors];
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kRows * kVectors; ++i) {
    const float* old = result + i / kVectors * product.result_pitch + i % kVectors * kLanes;
    sums[i] = product.adds_to_result ? hn::Load(Floats(), old) : hn::Zero(Floats());
  }
  int64_t remaining = product.depth;
  do {
    HWY_UNROLL(16)
    for (int64_t i = 0; i < kRows * kVectors; ++i) {
      sums[i] = add_dot(hn::Set(Pairs(), left[i / kVectors * product.left_row_stride]),
                        hn::Load(Pairs(), right + i % kVectors * kLanes), sums[i]);
    }
    left += product.left_pair_stride;
    right += product.right_pitch;
  } while (--remaining > 0);
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kRows * kVectors; ++i) {
    hn::Store(sums[i], Floats(),
              result + i / kVectors * product.result_pitch + i % kVectors * kLanes);
  }
}

// The product comes by value, so that the compiler knows that no store changes it.
template <int64_t kVectors>
HWY_NOINLINE void multiply_columns(Product product, int64_t column) {
  int64_t row = 0;
  if constexpr (kVectors <= 2) {
    // A narrow patch needs more rows to hide the latency of a dot product.
    for (; row + kRowStep < product.rows; row += 2 * kRowStep) {
      multiply_patch<2 * kRowStep, kVectors>(product, row, column);
    }
  }
  for (; row < product.rows; row += kRowStep) {
    multiply_patch<kRowStep, kVectors>(product, row, column);
  }
}

HWY_NOINLINE void compute(const Product& product) {
  int64_t column = 0;
#if MEZZO_NATIVE_BF16_PRODUCTS
  for (; column + 3 * kLanes < product.columns; column += 4 * kLanes) {
    multiply_columns<4>(product, column);
  }
  if (column + 2 * kLanes < product.columns) return multiply_columns<3>(product, column);
  if (column + kLanes < product.columns) return multiply_columns<2>(product, column);
#endif
  for (; column < product.columns; column += kLanes) multiply_columns<1>(product, column);
}

/// tile[key][query] is the dot product of a packed row of the head and a lane of `queries`.
inline void dot_keys_with_queries(const Problem& problem, const Tile& tile, const Pair* head_rows,
                                  const PackedQueries& queries, float* result) {
  const int64_t pairs = pitch_of(problem) / 2;
  compute({tile.keys, tile.queries.count, count_of(problem.head_size, 2),
           head_rows + tile.first_key * pairs, pairs, 1, queries.lanes.at(), kBlock, result, kBlock,
           false});
}

/// Adds the head's paired rows, each times its weights, to sums[column of the head][query].
inline void sum_over_keys(const Problem& problem, const Tile& tile, const Pair* paired_head_rows,
                          const Pair* paired_weights, float* sums) {
  const int64_t pitch = pitch_of(problem);
  compute({problem.head_size, tile.queries.count, count_of(tile.keys, 2),
           paired_head_rows + tile.first_key / 2 * pitch, 1, pitch, paired_weights, kBlock, sums,
           kBlock, true});
}

/// Adds the queries' paired rows, each times its weights, to head_sums[key][column of the head].
inline void sum_over_queries(const Problem& problem, const Tile& tile, const Pair* weights,
                             const Pair* paired_rows, float* head_sums) {
  const int64_t pitch = pitch_of(problem);
  compute({tile.keys, problem.head_size, count_of(tile.queries.count, 2), weights, kBlock / 2, 1,
           paired_rows, pitch, head_sums + tile.first_key * pitch, pitch, true});
}

}  // namespace mezzo::kernels::HWY_NAMESPACE::attention_loops
HWY_AFTER_NAMESPACE();
