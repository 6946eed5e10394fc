// Vector loops. Highway includes this file again for each instruction set.
#include <algorithm>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "cpu/executor.h"
#include "cpu/tiles.h"
#include "cpu/variants.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/highway_backend.cpp"
#include <hwy/foreach_target.h>  // Must come before any other Highway header.

#include "cpu/highway_lanes-inl.h"
#include "cpu/highway_span-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE {

#include "cpu/row_loops-inl.h"

// Operations and items come by value, so that the compiler knows that no store changes them.
struct VectorLoops : RowLoops {
  using Floats = hn::ScalableTag<float>;
  using Doubles = hn::Repartition<double, Floats>;
  using Vector = Lanes<Floats>;
  using Single = Lanes<hn::CappedTag<float, 1>>;

  /// Added in pairs, since a vector holds half as many doubles.
  static HWY_INLINE hn::Vec<Doubles> squares(hn::Vec<Floats> values) {
    const auto lower = hn::PromoteLowerTo(Doubles(), values);
    const auto upper = hn::PromoteUpperTo(Doubles(), values);
    return hn::MulAdd(lower, lower, hn::Mul(upper, upper));
  }

  template <typename Op, typename Item>
  static void for_each(Op op, Item item, int64_t begin, int64_t end) {
    const int64_t width = Vector().width();
    int64_t at = begin;
    for (; at + width <= end; at += width) apply(Vector(), op, item, at);
    for (; at < end; ++at) apply(Single(), op, item, at);
  }

  template <typename Op, typename Item>
  static double measure(Op op, Item item, int64_t begin, int64_t end) {
    const int64_t width = Vector().width();
    auto sums = hn::Zero(Doubles());
    // One stream of reads does not keep memory busy, so the four quarters advance together.
    const int64_t quarter = (end - begin) / (4 * width) * width;
    for (int64_t at = begin; at < begin + quarter; at += width) {
      const auto first = squares(apply(Vector(), op, item, at));
      const auto second = squares(apply(Vector(), op, item, at + quarter));
      const auto third = squares(apply(Vector(), op, item, at + 2 * quarter));
      const auto fourth = squares(apply(Vector(), op, item, at + 3 * quarter));
      sums = hn::Add(sums, hn::Add(hn::Add(first, second), hn::Add(third, fourth)));
    }
    int64_t at = begin + 4 * quarter;
    for (; at + width <= end; at += width) {
      sums = hn::Add(sums, squares(apply(Vector(), op, item, at)));
    }
    double sum = hn::ReduceSum(Doubles(), sums);
    for (; at < end; ++at) {
      const double value = hn::GetLane(apply(Single(), op, item, at));
      sum += value * value;
    }
    return sum;
  }

  template <typename Op, typename Item>
  static SquareSums measure_pair(Op op, Item item, int64_t begin, int64_t end) {
    const int64_t width = Vector().width();
    auto first_sums = hn::Zero(Doubles());
    auto second_sums = hn::Zero(Doubles());
    int64_t at = begin;
    for (; at + width <= end; at += width) {
      Vector::Values first;
      Vector::Values second;
      apply(Vector(), op, item, at, first, second);
      first_sums = hn::Add(first_sums, squares(first));
      second_sums = hn::Add(second_sums, squares(second));
    }
    SquareSums sums = {hn::ReduceSum(Doubles(), first_sums), hn::ReduceSum(Doubles(), second_sums)};
    for (; at < end; ++at) {
      Single::Values first;
      Single::Values second;
      apply(Single(), op, item, at, first, second);
      const double first_value = hn::GetLane(first);
      const double second_value = hn::GetLane(second);
      sums = merge(sums, {first_value * first_value, second_value * second_value});
    }
    return sums;
  }
};

std::unique_ptr<Backend> make_target_backend(ParallelFor parallel_for) {
  return cpu::make_backend_with<VectorLoops>(std::move(parallel_for));
}

}  // namespace mezzo::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mezzo::kernels {

HWY_EXPORT(make_target_backend);

std::unique_ptr<Backend> cpu::make_highway_backend(ParallelFor parallel_for) {
  return HWY_DYNAMIC_DISPATCH(make_target_backend)(std::move(parallel_for));
}

}  // namespace mezzo::kernels
#endif
