// Plain loops, for builds without Highway.
#include <cstdint>
#include <memory>
#include <utility>

#include "common/pack_lanes.h"
#include "cpu/executor.h"
#include "cpu/variants.h"

namespace mezzo::kernels::cpu {
namespace {

struct ScalarLoops {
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
