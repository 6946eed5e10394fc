// The vector loops that load and store. It has no guard, since it is compiled once for each target.
#include <hwy/highway.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/fused_elements.h"
#include "cpu/fused_loops.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE::fused_loops {

using elementary::all;
using elementary::Floats;
using elementary::Vector;
using fused::Op;
using fused::Operand;
using fused::Plane;
using fused::Target;
using Words = hn::RebindToUnsigned<Floats>;
using Bytes = hn::Rebind<uint8_t, Floats>;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(Floats())); }

/// The lower half of each word is left over from the rounding.
HWY_INLINE hn::Vec<Words> bf16_in_upper_half(Vector values) {
  const auto bits = hn::BitCast(Words(), values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
  const auto rounded = hn::Add(hn::Add(bits, hn::Set(Words(), 0x7fff)), odd);
  // Rounding would turn some NaNs into inf or zero.
  return hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(values)), hn::Set(Words(), 0x7fc00000),
                        rounded);
}

template <typename Used, typename Type>
HWY_INLINE Vector load_vector(const Lanes<Floats, Used>& used, const Type* source) {
  if constexpr (std::is_same_v<Type, Boolean>) {
    const auto words =
        hn::PromoteTo(Words(), used.read(Bytes(), reinterpret_cast<const uint8_t*>(source)));
    return hn::IfThenZeroElse(hn::RebindMask(Floats(), hn::Eq(words, hn::Zero(Words()))), all(1));
  } else {
    return used.load(source);
  }
}

template <typename Used, typename Type>
HWY_INLINE void store_vector(const Lanes<Floats, Used>& used, Vector values, Type* target) {
  if constexpr (std::is_same_v<Type, Boolean>) {
    const auto is_zero = hn::RebindMask(Words(), hn::Eq(values, all(0)));
    const auto words = hn::IfThenZeroElse(is_zero, hn::Set(Words(), 1));
    used.write(hn::TruncateTo(Bytes(), words), Bytes(), reinterpret_cast<uint8_t*>(target));
  } else {
    used.store(values, target);
  }
}

HWY_INLINE Lanes<Floats, FirstLanes> first_lanes(int64_t count) {
  return {{static_cast<size_t>(count)}};
}

template <typename Type>
void load(const Plane& plane, Target result, int64_t rows, int64_t columns) {
  const Plane source = plane;
  for (int64_t row = 0; row < rows; ++row) {
    const Type* const elements = static_cast<const Type*>(source.data) + row * source.row_stride;
    float* const values = result.data + row * result.row_step;
    int64_t at = 0;
    if (source.column_stride == 1) {
      for (; at + lanes() <= columns; at += lanes()) {
        hn::StoreU(load_vector(Lanes<Floats>(), elements + at), Floats(), values + at);
      }
      if (at == columns) continue;
      const auto rest = first_lanes(columns - at);
      rest.store(load_vector(rest, elements + at), values + at);
    } else if (source.column_stride == 0) {
      const Vector same = all(widen(*elements));
      for (; at + lanes() <= columns; at += lanes()) hn::StoreU(same, Floats(), values + at);
      if (at < columns) first_lanes(columns - at).store(same, values + at);
    } else {
      for (; at < columns; ++at) values[at] = widen(elements[at * source.column_stride]);
    }
  }
}

template <typename Type>
void store(const Operand& operand, const Plane& plane, int64_t rows, int64_t columns) {
  const Operand source = operand;
  const Plane target = plane;
  for (int64_t row = 0; row < rows; ++row) {
    Type* const elements = static_cast<Type*>(target.data) + row * target.row_stride;
    const float* values = source.data + row * source.row_step;
    int64_t at = 0;
    if (target.column_stride != 1) {
      for (; at < columns; ++at) {
        narrow(values[at * source.column_step], elements[at * target.column_stride]);
      }
      continue;
    }
    const int64_t step = source.column_step * lanes();
    if constexpr (std::is_same_v<Type, Bf16> && HWY_IS_LITTLE_ENDIAN) {
      // One shuffle packs two vectors.
      const hn::Repartition<uint16_t, Floats> halves;
      for (; at + 2 * lanes() <= columns; at += 2 * lanes(), values += 2 * step) {
        const auto lower = hn::BitCast(halves, bf16_in_upper_half(hn::LoadU(Floats(), values)));
        const auto upper =
            hn::BitCast(halves, bf16_in_upper_half(hn::LoadU(Floats(), values + step)));
        hn::StoreU(hn::ConcatOdd(halves, upper, lower), halves, &elements[at].bits);
      }
    }
    for (; at + lanes() <= columns; at += lanes(), values += step) {
      store_vector(Lanes<Floats>(), hn::LoadU(Floats(), values), elements + at);
    }
    if (at == columns) continue;
    const auto rest = first_lanes(columns - at);
    store_vector(rest, rest.load(values), elements + at);
  }
}

#if HWY_HAVE_SCALABLE || HWY_TARGET_IS_SVE

// These vectors cannot form arrays.
inline void transpose(const Operand& values, Target result, int64_t rows, int64_t columns) {
  fused::scalar_loops().transpose(values, result, rows, columns);
}

#else

inline constexpr size_t kBlock = hn::MaxLanes(Floats());

/// Shuffles the two halves of a block together, as cards. Doing so log2(kBlock) times transposes
/// it.
template <size_t kRounds, size_t... kRows>
HWY_INLINE void riffle(Vector* block, std::index_sequence<kRows...> rows) {
  if constexpr (kRounds > 0) {
    const Vector before[] = {block[kRows]...};
    ((block[kRows] = kRows % 2 == 0 ? hn::InterleaveWholeLower(Floats(), before[kRows / 2],
                                                               before[(kRows + kBlock) / 2])
                                    : hn::InterleaveWholeUpper(Floats(), before[kRows / 2],
                                                               before[(kRows + kBlock) / 2])),
     ...);
    riffle<kRounds - 1>(block, rows);
  }
}

template <size_t... kRows>
HWY_INLINE void transpose_block(const float* values, int64_t row_step, Target result, size_t rows,
                                size_t columns, std::index_sequence<kRows...> all_rows) {
  Vector block[] = {
      (kRows < rows ? hn::LoadN(Floats(), values + kRows * row_step, columns) : all(0))...};
  riffle<hwy::CeilLog2(kBlock)>(block, all_rows);
  ((kRows < columns
        ? hn::StoreN(block[kRows], Floats(), result.data + kRows * result.row_step, rows)
        : void()),
   ...);
}

inline void transpose(const Operand& operand, Target result, int64_t rows, int64_t columns) {
  const Operand values = operand;
  for (int64_t row = 0; row < rows; row += lanes()) {
    for (int64_t at = 0; at < columns; at += lanes()) {
      transpose_block(values.data + row * values.row_step + at, values.row_step,
                      {result.data + at * result.row_step + row, result.row_step},
                      std::min(rows - row, lanes()), std::min(columns - at, lanes()),
                      std::make_index_sequence<kBlock>());
    }
  }
}

#endif

}  // namespace mezzo::kernels::HWY_NAMESPACE::fused_loops
HWY_AFTER_NAMESPACE();
