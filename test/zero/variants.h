// A test's parameter is a few words, as in "cpu_bf16_stage3_offload_engine".
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

namespace mezzo::test::zero {

using Words = std::vector<std::string>;

inline const Words kStages{"stage0", "stage1", "stage2", "stage3"};
inline const Words kOffloads{"stage1_offload", "stage2_offload", "stage3_offload"};
inline const Words kCallers{"converted", "engine"};

Words operator+(Words first, const Words& second);
Words without(Words all, const Words& some);
/// Every combination, on each device.
Words variants(const Words& precisions, const Words& layouts, const Words& callers);

/// The "zero_optimization" key for a variant, or for its layout alone. At stage 3 nothing persists,
/// is kept for reuse or is prefetched, unless one of these words says otherwise:
///
///     buckets    smaller than most tensors
///     layerwise  buckets that hold one layer of width 256
///     prefetch   about one layer ahead
///     reuse      small tensors persist, and the last layers stay for the backward pass
///     defaults   DeepSpeed's, under which a small model is never released
std::string zero_key(const std::string& words);

/// Enough to reach each code path once.
Words quick_variants(const Words& callers);
Words all_variants(const Words& callers);

/// The names start with "quick/" or "full/", which is how CMakeLists.txt divides them.
#define MEZZO_TEST_VARIANTS(suite, quick_ones, all)                                  \
  INSTANTIATE_TEST_SUITE_P(quick, suite, testing::ValuesIn(quick_ones),              \
                           [](const auto& instance) { return instance.param; });     \
  INSTANTIATE_TEST_SUITE_P(full, suite, testing::ValuesIn(without(all, quick_ones)), \
                           [](const auto& instance) { return instance.param; })
#define MEZZO_TEST_EACH_LAYOUT(suite, ...) \
  MEZZO_TEST_VARIANTS(suite, quick_variants({__VA_ARGS__}), all_variants({__VA_ARGS__}))

}  // namespace mezzo::test::zero
