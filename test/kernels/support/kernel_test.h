#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <random>
#include <string>
#include <vector>

#include "support/array.h"
#include "support/variants.h"

namespace mezzo::kernels::test {

/// One item of a list. Stream `n` of an item is its `n`th pointer.
struct Shape {
  int64_t count = 0;
  uint32_t unaligned_streams = 0;  ///< A bit for each stream.

  /// How many elements past a 64-byte boundary the stream starts.
  int offset(int stream) const { return (unaligned_streams >> stream & 1) != 0 ? stream + 1 : 0; }
};

/// Empty items, odd sizes, sizes round each vector and chunk boundary, each stream unaligned alone
/// and all together, and enough items for several GPU launches.
std::vector<Shape> awkward_shapes();

/// Runs a test on every variant, and checks afterwards that nothing wrote outside its memory.
class KernelTest : public testing::TestWithParam<Variant> {
 protected:
  void SetUp() override;
  void TearDown() override;

  /// Use it for one statement: the results can be read once it has been dropped.
  std::shared_ptr<Backend> backend(int threads = 3) const {
    return GetParam().make_backend(on_threads(threads));
  }

  /// Memory between guard bytes, or null if `bytes` is 0.
  void* allocate(size_t bytes, size_t offset = 0);

  template <typename Value>
  Value* place(const Value& value) {
    return new (allocate(sizeof(Value))) Value(value);
  }

  /// They start as NaN, so that one that is not written cannot pass.
  double* doubles(size_t count);

  Array array(Dtype dtype, const Values& values, int offset = 0);
  Values random_values(int64_t count, double low = -2, double high = 2);

  GradientSummary* summary_with(float clip_factor, int32_t culprit) {
    return place(GradientSummary{1, clip_factor, culprit, 0});
  }

 private:
  std::vector<std::shared_ptr<void>> allocations_;
  std::vector<const uint8_t*> guards_;
  std::mt19937 random_{1};
};

inline std::string name_of_variant(const testing::TestParamInfo<Variant>& info) {
  return info.param.name;
}

}  // namespace mezzo::kernels::test
