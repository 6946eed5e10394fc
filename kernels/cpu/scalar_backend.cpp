// Plain loops, for builds without Highway.
#include <algorithm>
#include <cfloat>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "common/pack_lanes.h"
#include "cpu/executor.h"
#include "cpu/tiles.h"
#include "cpu/variants.h"

namespace mezzo::kernels::cpu {
namespace {

using packed::apply_to_row;

/// Some columns of a row. One running sum in fp32 would lose the digits of a long row.
struct Span {
  int64_t begin;
  int64_t end;

  int64_t width() const { return end - begin; }

  template <typename Visit>
  void each(const Visit& visit) const {
    for (int64_t at = begin; at < end; ++at) visit(packed::Lanes<1>{}, at);
  }

  template <typename Term>
  float sum(const Term& term) const {
    double result = 0;
    each([&](auto lanes, int64_t at) { result += term(lanes, at).lane[0]; });
    return static_cast<float>(result);
  }

  template <typename Term>
  float largest(const Term& term) const {
    float result = -FLT_MAX;
    each([&](auto lanes, int64_t at) { result = std::max(result, term(lanes, at).lane[0]); });
    return result;
  }

  template <typename Terms>
  TwoSums sums(const Terms& terms) const {
    double first_sum = 0;
    double second_sum = 0;
    each([&](auto lanes, int64_t at) {
      packed::Pack<float, 1> first;
      packed::Pack<float, 1> second;
      terms(lanes, at, first, second);
      first_sum += first.lane[0];
      second_sum += second.lane[0];
    });
    return {static_cast<float>(first_sum), static_cast<float>(second_sum)};
  }
};

#include "cpu/row_loops-inl.h"

struct ScalarLoops : RowLoops {
  template <typename Op, typename Item>
  static void for_each(Op op, Item item, int64_t begin, int64_t end) {
    for (int64_t at = begin; at < end; ++at) packed::apply(packed::Lanes<1>{}, op, item, at);
  }

  template <typename Op, typename Item>
  static double measure(Op op, Item item, int64_t begin, int64_t end) {
    double sum = 0;
    for (int64_t at = begin; at < end; ++at) {
      sum += packed::sum_of_squares(packed::apply(packed::Lanes<1>{}, op, item, at));
    }
    return sum;
  }

  template <typename Op, typename Item>
  static SquareSums measure_pair(Op op, Item item, int64_t begin, int64_t end) {
    SquareSums sums = {};
    for (int64_t at = begin; at < end; ++at) {
      sums = merge(sums, packed::measure_pair(packed::Lanes<1>{}, op, item, at));
    }
    return sums;
  }
};

}  // namespace

std::unique_ptr<Backend> make_scalar_backend(ParallelFor parallel_for) {
  return make_backend_with<ScalarLoops>(std::move(parallel_for));
}

}  // namespace mezzo::kernels::cpu
