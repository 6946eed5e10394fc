// Walks some columns of a row in vectors. It has no guard, since it is compiled once for each
// target, after highway_lanes-inl.h.
#include <hwy/highway.h>

#include <cfloat>
#include <cstddef>
#include <cstdint>

#include "common/row_sums.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE {

struct Span {
  using Floats = hn::ScalableTag<float>;
  using Values = hn::Vec<Floats>;
  using Vector = Lanes<Floats>;
  using Tail = Lanes<Floats, FirstLanes>;

  int64_t begin;
  int64_t end;

  HWY_INLINE int64_t width() const { return end - begin; }

  template <typename Visit>
  HWY_INLINE void each(const Visit& visit) const {
    const int64_t step = Vector().width();
    int64_t at = begin;
    for (; at + step <= end; at += step) visit(Vector(), at);
    if (at < end) visit(tail_from(at), at);
  }

  template <typename Term>
  HWY_INLINE float sum(const Term& term) const {
    return hn::ReduceSum(Floats(), fold(term, 0, [](Values a, Values b) { return add(a, b); }));
  }

  template <typename Term>
  HWY_INLINE float largest(const Term& term) const {
    const auto larger = [](Values a, Values b) { return hn::Max(a, b); };
    return hn::ReduceMax(Floats(), fold(term, -FLT_MAX, larger));
  }

  template <typename Terms>
  HWY_INLINE TwoSums sums(const Terms& terms) const {
    const int64_t step = Vector().width();
    Values first_sums = hn::Zero(Floats());
    Values second_sums = hn::Zero(Floats());
    int64_t at = begin;
    for (; at + 2 * step <= end; at += 2 * step) {
      Values first, second, next_first, next_second;
      terms(Vector(), at, first, second);
      terms(Vector(), at + step, next_first, next_second);
      first_sums = add(first_sums, add(first, next_first));
      second_sums = add(second_sums, add(second, next_second));
    }
    Span{at, end}.each([&](auto lanes, int64_t rest) {
      Values first, second;
      terms(lanes, rest, first, second);
      first_sums = add(first_sums, lanes.padded(first, 0));
      second_sums = add(second_sums, lanes.padded(second, 0));
    });
    return {hn::ReduceSum(Floats(), first_sums), hn::ReduceSum(Floats(), second_sums)};
  }

 private:
  HWY_INLINE Tail tail_from(int64_t at) const { return {{static_cast<size_t>(end - at)}}; }

  /// Four vectors are combined among themselves first, so that few steps wait for the one before.
  template <typename Term, typename Combine>
  HWY_INLINE Values fold(const Term& term, float neutral, const Combine& combine) const {
    const int64_t step = Vector().width();
    Values result = hn::Set(Floats(), neutral);
    int64_t at = begin;
    for (; at + 4 * step <= end; at += 4 * step) {
      const Values front = combine(term(Vector(), at), term(Vector(), at + step));
      const Values back = combine(term(Vector(), at + 2 * step), term(Vector(), at + 3 * step));
      result = combine(result, combine(front, back));
    }
    Span{at, end}.each([&](auto lanes, int64_t rest) {
      result = combine(result, lanes.padded(term(lanes, rest), neutral));
    });
    return result;
  }
};

}  // namespace mezzo::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
