// Moves rows between tensors and the layouts that products need. It has no guard, since it is
// compiled once for each target.
#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/attention_blocks.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE::attention_loops {

using namespace attention;

using Floats = hn::ScalableTag<float>;
using Values = hn::Vec<Floats>;
using Pairs = hn::RebindToUnsigned<Floats>;
/// The pairs that one vector of floats rounds to.
using HalfPairs = hn::Half<Pairs>;
using Vector = Lanes<Floats>;

inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

/// The lanes that a block of queries takes.
inline int64_t width_of(const Block& queries) { return round_up(queries.count, kLanes); }

HWY_INLINE hn::Vec<HalfPairs> to_bf16(Values values) {
  return hn::BitCast(HalfPairs(), hn::DemoteTo(hn::Rebind<hwy::bfloat16_t, Floats>(), values));
}

/// Pairs each value of one row with the value under it.
HWY_INLINE hn::Vec<Pairs> pair_up(hn::Vec<HalfPairs> first, hn::Vec<HalfPairs> second) {
  const auto low = hn::PromoteTo(Pairs(), hn::BitCast(Vector::HalfWords(), first));
  const auto high = hn::PromoteTo(Pairs(), hn::BitCast(Vector::HalfWords(), second));
  return hn::Or(low, hn::ShiftLeft<16>(high));
}

HWY_INLINE Values first_of(hn::Vec<Pairs> pairs) {
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(pairs));
}

HWY_INLINE Values second_of(hn::Vec<Pairs> pairs) {
  return hn::BitCast(Floats(), hn::And(pairs, hn::Set(Pairs(), 0xffff0000)));
}

/// Copies a block to `rows` rows of `pitch_of(problem)` values, with zeros around it.
HWY_NOINLINE void pack_rows(const Problem& problem, const Input& tensor, const Block& block,
                            int64_t rows, Pair* target) {
  const hn::Repartition<uint16_t, Floats> halves;
  const int64_t size = problem.head_size;
  const int64_t pitch = pitch_of(problem);
  for (int64_t row = 0; row < block.count; ++row) {
    const uint16_t* source = &row_of(tensor, block, row)->bits;
    for (int64_t at = 0; at < pitch; at += 2 * kLanes, target += kLanes) {
      auto values = hn::Zero(halves);
      if (at + 2 * kLanes <= size) {
        values = hn::LoadU(halves, source + at);
      } else if (at < size) {
        values = hn::LoadN(halves, source + at, size - at);
      }
      hn::Store(hn::BitCast(Pairs(), values), Pairs(), target);
    }
  }
  std::fill_n(target, (rows - block.count) * pitch / 2, 0);
}

/// Makes one row of `pitch` pairs from every two packed rows, for a product that sums over rows.
HWY_NOINLINE void pair_rows(const Pair* source, int64_t rows, int64_t pitch, Pair* target) {
  for (int64_t row = 0; row < rows; row += 2, source += pitch, target += pitch) {
    for (int64_t at = 0; at < pitch; at += kLanes) {
      const auto first = hn::Load(HalfPairs(), source + at / 2);
      const auto second = hn::Load(HalfPairs(), source + (pitch + at) / 2);
      hn::Store(pair_up(first, second), Pairs(), target + at);
    }
  }
}

/// Of floats or pairs. It rounds `rows` and `columns` up to whole vectors.
template <typename Word>
HWY_NOINLINE void transpose(const Word* source, int64_t source_pitch, int64_t rows, int64_t columns,
                            Word* target, int64_t target_pitch) {
  const hn::Rebind<Word, Floats> words;
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      hn::Vec<decltype(words)> square[kLanes];
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kLanes; ++i) {
        square[i] = hn::Load(words, source + (row + i) * source_pitch + column);
      }
      // Each perfect shuffle moves one bit of the row's index into the column's.
      HWY_UNROLL(4)
      for (int64_t bit = 1; bit < kLanes; bit *= 2) {
        hn::Vec<decltype(words)> next[kLanes];
        HWY_UNROLL(8)
        for (int64_t i = 0; i < kLanes / 2; ++i) {
          next[2 * i] = hn::InterleaveWholeLower(words, square[i], square[i + kLanes / 2]);
          next[2 * i + 1] = hn::InterleaveWholeUpper(words, square[i], square[i + kLanes / 2]);
        }
        HWY_UNROLL(16)
        for (int64_t i = 0; i < kLanes; ++i) square[i] = next[i];
      }
      HWY_UNROLL(16)
      for (int64_t i = 0; i < kLanes; ++i) {
        hn::Store(square[i], words, target + (column + i) * target_pitch + row);
      }
    }
  }
}

/// Of packed rows. It is inf or NaN if any value is.
HWY_NOINLINE float largest_magnitude(const Pair* source, int64_t rows, int64_t pitch) {
  // Without their signs, floats are ordered as their bits are, and NaN is last.
  const hn::Repartition<int16_t, Floats> halves;
  auto largest = hn::Zero(halves);
  for (int64_t at = 0; at < rows * pitch / 2; at += kLanes) {
    const auto bits = hn::BitCast(halves, hn::Load(Pairs(), source + at));
    largest = hn::Max(largest, hn::And(bits, hn::Set(halves, 0x7fff)));
  }
  return widen(Bf16{static_cast<uint16_t>(hn::ReduceMax(halves, largest))});
}

/// Writes a block from rows of `pitch_of(problem)` floats.
HWY_NOINLINE void unpack_rows(const Problem& problem, const float* source, float factor,
                              const Output& tensor, const Block& block) {
  const int64_t size = problem.head_size;
  for (int64_t row = 0; row < block.count; ++row, source += pitch_of(problem)) {
    Bf16* target = row_of(tensor, block, row);
    for (int64_t at = 0; at < size; at += kLanes) {
      const Values values = hn::Mul(Vector().load(source + at), Vector().all(factor));
      if (at + kLanes <= size) {
        Vector().store(values, target + at);
      } else {
        Lanes<Floats, FirstLanes>{{static_cast<size_t>(size - at)}}.store(values, target + at);
      }
    }
  }
}

/// A block with a row for each query, packed both so and with a lane for each query.
struct PackedQueries {
  Scratch<Pair> rows;
  Scratch<Pair> lanes;

  explicit PackedQueries(int64_t pitch) : rows(kBlock * pitch / 2), lanes(pitch / 2 * kBlock) {}

  void pack(const Problem& problem, const Input& tensor, const Block& block) const {
    const int64_t pairs = pitch_of(problem) / 2;
    pack_rows(problem, tensor, block, width_of(block), rows.at());
    transpose(rows.at(), pairs, block.count, pairs, lanes.at(), kBlock);
  }
};

}  // namespace mezzo::kernels::HWY_NAMESPACE::attention_loops
HWY_AFTER_NAMESPACE();
