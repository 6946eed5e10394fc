// A warp or a block as the team of ops/row_formulas-inl.h.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "common/pack_lanes.h"
#include "common/row_sums.h"
#include "cuda/block.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels::cuda {

/// A whole block, with the calls of a warp.
template <typename Block>
struct AllWarps {
  static constexpr int kThreads = kBlockThreads;

  Block block;

  template <typename Phase>
  MEZZO_KERNEL_INLINE void each_thread(const Phase& phase) const {
    block.each_thread(phase);
  }

  template <typename Gather>
  MEZZO_KERNEL_INLINE auto merge_all(const Gather& gather) const {
    auto* of_warp = block.template shared<decltype(gather(0))>();
    block.each_warp([&](auto warp) {
      const auto merged =
          warp.merge_all([&](int thread) { return gather(warp.index() * kWarpThreads + thread); });
      warp.each_thread([&](int thread) {
        if (thread == 0) of_warp[warp.index()] = merged;
      });
    });
    auto merged = of_warp[0];
    for (int warp = 1; warp < kBlockWarps; ++warp) merged = merge(merged, of_warp[warp]);
    // The next merge writes to the same memory, so it must wait for every reader.
    block.each_thread([](int /*thread*/) {});
    return merged;
  }
};

/// The piece of a row that a thread holds in its registers.
template <int Width>
struct PackPiece {
  packed::Lanes<Width> lanes;
  int64_t at;

  MEZZO_KERNEL_INLINE int64_t width() const { return Width; }

  template <typename Term>
  MEZZO_KERNEL_INLINE float largest(const Term& term) const {
    const packed::Pack<float, Width> values = term(lanes, at);
    float result = -FLT_MAX;
    for (const float value : values.lane) result = fmaxf(result, value);
    return result;
  }

  template <typename Term>
  MEZZO_KERNEL_INLINE float sum(const Term& term) const {
    return packed::sum_of(term(lanes, at));
  }

  template <typename Terms>
  MEZZO_KERNEL_INLINE TwoSums sums(const Terms& terms) const {
    packed::Pack<float, Width> first;
    packed::Pack<float, Width> second;
    terms(lanes, at, first, second);
    return {packed::sum_of(first), packed::sum_of(second)};
  }
};

/// The columns from `packs_begin` to `packs_end` move in packs, and the others one by one.
template <typename Threads, int Width>
struct RowTeam {
  Threads threads;
  int64_t packs_begin;
  int64_t packs_end;
  int64_t columns;

  template <typename Visit>
  MEZZO_KERNEL_INLINE void each(const Visit& visit) const {
    threads.each_thread(
        [&](int thread) { walk(thread, [&](auto piece) { visit(piece.lanes, piece.at); }); });
  }

  template <typename Sums, typename Measure>
  MEZZO_KERNEL_INLINE Sums merge_pieces(Sums none, const Measure& measure) const {
    return threads.merge_all([&](int thread) {
      Sums merged = none;
      walk(thread, [&](auto piece) { merged = merge(merged, measure(piece)); });
      return merged;
    });
  }

  template <typename Term>
  MEZZO_KERNEL_INLINE float sum(const Term& term) const {
    return merge_pieces(0.0F, [&](auto piece) { return piece.sum(term); });
  }

  template <typename Terms>
  MEZZO_KERNEL_INLINE TwoSums sums(const Terms& terms) const {
    return merge_pieces(TwoSums{}, [&](auto piece) { return piece.sums(terms); });
  }

  template <typename Action>
  MEZZO_KERNEL_INLINE void once(const Action& action) const {
    threads.each_thread([&](int thread) {
      if (thread == 0) action();
    });
  }

 private:
  /// Neighbours take neighbouring pieces.
  template <typename Visit>
  MEZZO_KERNEL_INLINE void walk(int64_t thread, const Visit& visit) const {
    constexpr int64_t kThreads = Threads::kThreads;
    for (int64_t at = packs_begin + thread * Width; at < packs_end; at += kThreads * Width) {
      visit(PackPiece<Width>{{}, at});
    }
    const int64_t in_packs = packs_end - packs_begin;
    for (int64_t single = thread; single < columns - in_packs; single += kThreads) {
      visit(PackPiece<1>{{}, single < packs_begin ? single : single + in_packs});
    }
  }
};

}  // namespace mezzo::kernels::cuda
