#include <gtest/gtest.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <functional>
#include <random>
#include <stdexcept>
#include <vector>

#ifdef MEZZO_WITH_HIGHWAY
#include <hwy/targets.h>
#endif

#include "cpu/attention_loops.h"
#include "mezzo/kernels/attention_cpu.h"
#include "support/numbers.h"
#include "support/variants.h"

namespace mezzo::kernels::test {
namespace {

using attention::Problem;

TEST(AttentionTest, RejectsBadProblems) {
  const auto expect_rejected = [](void (*spoil)(Problem&)) {
    Problem problem;
    problem.heads = problem.key_heads = problem.head_size = 4;
    spoil(problem);
    EXPECT_THROW(attention::forward_on_cpu(problem, {}, {}, {}), std::invalid_argument);
    EXPECT_THROW(attention::backward_on_cpu(problem, {}, {}, {}, {}, {}), std::invalid_argument);
  };
  expect_rejected([](Problem& problem) { problem.keys = -1; });
  expect_rejected([](Problem& problem) { problem.head_size = 0; });
  expect_rejected([](Problem& problem) { problem.head_size = 257; });
  expect_rejected([](Problem& problem) { problem.key_heads = 0; });
  expect_rejected([](Problem& problem) { problem.key_heads = 3; });
  expect_rejected([](Problem& problem) { problem.mask = {&problem, Dtype::fp16}; });
}

#ifndef MEZZO_WITH_HIGHWAY

TEST(AttentionTest, IsNotFastWithoutHighway) { EXPECT_FALSE(has_fast_attention()); }

#else

/// The public functions, and the portable loops if those are others.
std::vector<attention::Loops> loops_variants() {
  const attention::Loops& best = attention::highway_loops();
  hwy::SetSupportedTargetsForTest(HWY_STATIC_TARGET);
  const attention::Loops& portable = attention::highway_loops();
  hwy::SetSupportedTargetsForTest(0);
  std::vector<attention::Loops> variants = {
      {best.has_native_products, attention::forward_on_cpu, attention::backward_on_cpu}};
  if (&portable != &best) variants.push_back(portable);
  return variants;
}

struct Shape {
  int64_t batch, heads, key_heads, queries, keys, head_size;
  bool is_causal = false;
};

/// In bf16, with NaN in the gaps between rows. Heads are counted through all batches.
struct Tensor {
  static constexpr uint16_t kGap = 0x7fc1;
  int64_t heads, rows, size;
  int64_t row_stride, head_stride, batch_stride;
  std::vector<uint16_t> bits;

  /// With an odd gap, the heads are interleaved, as after a projection.
  Tensor(const Shape& shape, bool is_for_keys, int64_t gap)
      : heads(is_for_keys ? shape.key_heads : shape.heads),
        rows(is_for_keys ? shape.keys : shape.queries),
        size(shape.head_size),
        row_stride((size + gap) * (gap % 2 == 1 ? heads : 1)),
        head_stride((size + gap) * (gap % 2 == 1 ? 1 : rows)),
        batch_stride((size + gap) * heads * rows + gap),
        bits(shape.batch * batch_stride, kGap) {}

  int64_t offset(int64_t head, int64_t row) const {
    return head / heads * batch_stride + head % heads * head_stride + row * row_stride;
  }

  void set(int64_t head, int64_t row, int64_t column, double value) {
    bits[offset(head, row) + column] = encode(Dtype::bf16, value);
  }

  std::vector<double> dense(int64_t batch) const {
    std::vector<double> values;
    for (int64_t row = 0; row < batch * heads * rows; ++row) {
      const uint16_t* source = &bits[offset(row / rows, row % rows)];
      for (int64_t at = 0; at < size; ++at) values.push_back(decode(Dtype::bf16, source[at]));
    }
    return values;
  }

  attention::Input input() const { return {bits.data(), batch_stride, head_stride, row_stride}; }
  attention::Output output() { return {bits.data(), batch_stride, head_stride, row_stride}; }
};

struct Case {
  Shape shape;
  float scale = 1.5F / std::sqrt(static_cast<float>(shape.head_size));
  Tensor query{shape, false, 1};
  Tensor key{shape, true, 0};
  Tensor value{shape, true, 3};
  Tensor output_gradient{shape, false, 2};
  attention::Mask mask;
  std::vector<float> mask_values;
  std::vector<uint16_t> mask_bits;

  explicit Case(const Shape& sizes) : shape(sizes) {
    std::mt19937 random(1);
    std::uniform_real_distribution<double> uniform(-2, 2);
    for (Tensor* tensor : {&query, &key, &value, &output_gradient}) {
      for (int64_t row = 0; row < shape.batch * tensor->heads * tensor->rows; ++row) {
        for (int64_t at = 0; at < shape.head_size; ++at) {
          tensor->set(row / tensor->rows, row % tensor->rows, at, uniform(random));
        }
      }
    }
  }

  /// `value_at` takes an offset in the mask's memory.
  void set_mask(const attention::Mask& layout, const std::function<double(int64_t)>& value_at) {
    mask = layout;
    const int64_t last =
        mask_offset(shape.batch * shape.heads - 1, shape.queries - 1, shape.keys - 1);
    for (int64_t at = 0; at <= last; ++at) {
      mask_values.push_back(static_cast<float>(round_to(mask.dtype, value_at(at))));
      mask_bits.push_back(encode(Dtype::bf16, mask_values.back()));
    }
    mask.data = mask_bits.data();
    if (mask.dtype == Dtype::fp32) mask.data = mask_values.data();
  }

  /// One fp32 mask for all heads.
  void set_mask(const std::function<double(int64_t row, int64_t column)>& value_at) {
    set_mask({nullptr, Dtype::fp32, 0, 0, shape.keys, 1},
             [&](int64_t at) { return value_at(at / shape.keys, at % shape.keys); });
  }

  int64_t mask_offset(int64_t head, int64_t row, int64_t column) const {
    return head / shape.heads * mask.batch_stride + head % shape.heads * mask.head_stride +
           row * mask.query_stride + column * mask.key_stride;
  }
};

struct Results {
  Tensor output, query_gradient, key_gradient, value_gradient;
  std::vector<float> logsumexp;  ///< As [batch, query, head], which is how LibTorch has it.

  Results(const attention::Loops& loops, const Case& given, int threads = 1)
      : output(given.shape, false, 3),
        query_gradient(given.shape, false, 0),
        key_gradient(given.shape, true, 1),
        value_gradient(given.shape, true, 2),
        logsumexp(given.shape.batch * given.shape.queries * given.shape.heads, NAN) {
    const auto [batch, heads, key_heads, queries, keys, size, is_causal] = given.shape;
    const Problem problem = {batch,
                             heads,
                             key_heads,
                             queries,
                             keys,
                             size,
                             given.scale,
                             is_causal,
                             given.query.input(),
                             given.key.input(),
                             given.value.input(),
                             given.mask};
    loops.forward(problem, output.output(), {logsumexp.data(), queries * heads, 1, heads},
                  on_threads(threads));
    loops.backward(problem, given.output_gradient.input(), output.input(),
                   {logsumexp.data(), queries * heads, 1, heads},
                   {query_gradient.output(), key_gradient.output(), value_gradient.output()},
                   on_threads(threads));
  }
};

/// Sums in fp64, each with the error that rounding its terms and itself to bf16 can cause.
struct Sums {
  std::vector<double> values;
  std::vector<double> errors;

  explicit Sums(size_t count) : values(count), errors(count, 1e-5) {}

  void add(int64_t row, double weight, const double* terms, int64_t size) {
    for (int64_t at = 0; at < size; ++at) {
      values[row * size + at] += weight * terms[at];
      errors[row * size + at] += std::abs(weight * terms[at]) * 0x1p-7;
    }
  }

  void expect_in(const Tensor& tensor, int64_t batch, const char* name) const {
    const std::vector<double> actual = tensor.dense(batch);
    for (size_t at = 0; at < actual.size(); ++at) {
      ASSERT_NEAR(actual[at], values[at], errors[at]) << name << " at " << at;
    }
    const size_t gaps = std::count(tensor.bits.begin(), tensor.bits.end(), Tensor::kGap);
    EXPECT_EQ(gaps, tensor.bits.size() - actual.size()) << name;
  }
};

double dot(const double* a, const double* b, int64_t size) {
  double sum = 0;
  for (int64_t at = 0; at < size; ++at) sum += a[at] * b[at];
  return sum;
}

/// The gradients are those for the output and logsumexp that the backward pass was given.
void expect_right(const Case& given, const Results& results) {
  const auto [batch, heads, key_heads, queries, keys, size, is_causal] = given.shape;
  const auto query = given.query.dense(batch), key = given.key.dense(batch);
  const auto value = given.value.dense(batch), gradient = given.output_gradient.dense(batch);
  const auto given_output = results.output.dense(batch);
  Sums output(query.size()), query_gradient(query.size());
  Sums key_gradient(key.size()), value_gradient(key.size());
  for (int64_t row = 0; row < batch * heads * queries; ++row) {
    const int64_t head = row / queries, place = row % queries;
    const int64_t first_key = head / (heads / key_heads) * keys;
    const int64_t seen = is_causal ? std::min(keys, place + 1) : keys;
    std::vector<double> scores(seen);
    double highest = -kInf, total = 0;
    for (int64_t at = 0; at < seen; ++at) {
      double score = given.scale * dot(&query[row * size], &key[(first_key + at) * size], size);
      if (given.mask.data != nullptr)
        score += given.mask_values[given.mask_offset(head, place, at)];
      scores[at] = static_cast<float>(score);  // A huge mask swallows the rest, as in LibTorch.
      highest = std::max(highest, scores[at]);
    }
    const double logsumexp =
        results.logsumexp[(head / heads * queries + place) * heads + head % heads];
    if (highest == -kInf) {
      ASSERT_EQ(logsumexp, 0) << "row " << row;
      continue;
    }
    for (const double score : scores) total += std::exp(score - highest);
    ASSERT_NEAR(logsumexp, highest + std::log(total), 1e-5 + 1e-6 * std::abs(highest)) << row;
    const double mean = dot(&gradient[row * size], &given_output[row * size], size);
    for (int64_t at = 0; at < seen; ++at) {
      const int64_t other = first_key + at;
      output.add(row, std::exp(scores[at] - highest) / total, &value[other * size], size);
      const double weight = std::exp(scores[at] - logsumexp);
      const double centered = dot(&gradient[row * size], &value[other * size], size) - mean;
      value_gradient.add(other, weight, &gradient[row * size], size);
      key_gradient.add(other, given.scale * weight * centered, &query[row * size], size);
      query_gradient.add(row, given.scale * weight * centered, &key[other * size], size);
    }
  }
  output.expect_in(results.output, batch, "output");
  query_gradient.expect_in(results.query_gradient, batch, "query gradient");
  key_gradient.expect_in(results.key_gradient, batch, "key gradient");
  value_gradient.expect_in(results.value_gradient, batch, "value gradient");
}

void expect_right(const Case& given) {
  for (const attention::Loops& loops : loops_variants()) {
    const Shape& shape = given.shape;
    SCOPED_TRACE(testing::Message()
                 << shape.queries << " x " << shape.keys << " x " << shape.head_size << ", causal "
                 << shape.is_causal << ", native " << loops.has_native_products);
    expect_right(given, Results(loops, given));
  }
}

TEST(AttentionTest, TakesAnyHeadSize) {
  for (const int64_t size : {1, 2, 3, 15, 16, 17, 32, 33, 48, 64, 65, 100, 128, 255, 256}) {
    expect_right(Case({1, 2, 2, 19, 22, size}));
  }
}

TEST(AttentionTest, TakesAnyLengths) {
  for (const bool is_causal : {false, true}) {
    for (const int64_t queries : {0, 1, 17, 47, 64, 65, 131}) {
      for (const int64_t keys : {0, 1, 6, 64, 65, 135}) {
        expect_right(Case({1, 1, 1, queries, keys, 9, is_causal}));
      }
    }
  }
  expect_right(Case({0, 1, 1, 3, 3, 9}));
}

TEST(AttentionTest, SharesKeysAmongGroupedHeads) {
  expect_right(Case({2, 6, 2, 35, 70, 12}));
  expect_right(Case({2, 5, 1, 70, 35, 12, true}));
}

TEST(AttentionTest, TakesAnyScale) {
  for (const float scale : {0.0F, -0.7F, 6.0F}) {
    Case given({1, 1, 1, 70, 70, 4, true});
    given.scale = scale;
    expect_right(given);
  }
}

TEST(AttentionTest, TakesMasksWithAnyStrides) {
  constexpr int64_t kQueries = 67, kKeys = 83, kHead = kQueries * kKeys;
  const attention::Mask layouts[] = {{nullptr, Dtype::fp32, 2 * kHead, kHead, kKeys, 1},
                                     {nullptr, Dtype::bf16, 0, kHead, kKeys, 1},
                                     {nullptr, Dtype::bf16, kHead, 0, 1, kQueries},
                                     {nullptr, Dtype::fp32, kKeys, 0, 0, 1},
                                     {nullptr, Dtype::fp32, 0, 0, 0, 3},
                                     {nullptr, Dtype::bf16, 0, 1, 2, 0}};
  std::mt19937 random(2);
  std::uniform_real_distribution<double> uniform(-3, 3);
  for (const bool is_causal : {false, true}) {
    for (const attention::Mask& layout : layouts) {
      Case given({2, 2, 1, kQueries, kKeys, 5, is_causal});
      given.set_mask(layout, [&](int64_t) { return random() % 4 == 0 ? -kInf : uniform(random); });
      expect_right(given);
    }
  }
}

TEST(AttentionTest, TakesMasksThatHideWholeTilesAndRows) {
  for (const double low : {-kInf, -1e9, double{-FLT_MAX}}) {
    Case window({1, 1, 1, 200, 200, 6});
    window.set_mask(
        [&](int64_t row, int64_t key) { return key > row || key < row - 40 ? low : 0; });
    expect_right(window);
    Case rows({1, 1, 1, 200, 140, 6});
    rows.set_mask([&](int64_t row, int64_t key) { return row < 70 || key < 64 ? low : 0; });
    expect_right(rows);
  }
}

TEST(AttentionTest, KeepsScoresThatOutweighALowMask) {
  Case given({1, 1, 1, 3, 128, 4});
  given.scale = 1;
  given.set_mask([](int64_t, int64_t key) { return key < 64 ? 0 : -512; });
  for (int64_t at = 0; at < 4; ++at) {
    given.query.set(0, 1, at, 1);
    given.key.set(0, 100, at, 130);
  }
  expect_right(given);
}

TEST(AttentionTest, GivesZerosForAFullyMaskedRow) {
  Case given({1, 1, 1, 2, 70, 3});
  given.set_mask([](int64_t row, int64_t) { return row == 0 ? -kInf : 0; });
  for (const attention::Loops& loops : loops_variants()) {
    const Results results(loops, given);
    EXPECT_EQ(results.logsumexp[0], 0);
    for (int64_t at = 0; at < 3; ++at) {
      EXPECT_EQ(results.output.dense(1)[at], 0);
      EXPECT_EQ(results.query_gradient.dense(1)[at], 0);
    }
  }
}

bool is_finite(const Tensor& tensor, int64_t head) {
  const std::vector<double> values = tensor.dense(1);
  const int64_t count = tensor.rows * tensor.size;
  return std::all_of(values.begin() + head * count, values.begin() + (head + 1) * count,
                     [](double value) { return std::isfinite(value); });
}

TEST(AttentionTest, ShowsNanAndInfEvenUnderAMask) {
  for (const attention::Loops& loops : loops_variants()) {
    for (const auto input : {&Case::query, &Case::key, &Case::value, &Case::output_gradient}) {
      for (const double bad : kNonFinite) {
        for (const bool is_masked : {false, true}) {
          Case given({1, 2, 2, 70, 70, 3});
          if (is_masked) {
            given.set_mask(
                [](int64_t row, int64_t key) { return row < 64 && key < 64 ? 0 : -kInf; });
          }
          (given.*input).set(0, 66, 2, bad);
          const Results results(loops, given);
          EXPECT_EQ(is_finite(results.output, 0), input == &Case::output_gradient);
          EXPECT_FALSE(is_finite(results.query_gradient, 0));
          EXPECT_FALSE(is_finite(results.key_gradient, 0));
          for (const Tensor* result : {&results.output, &results.query_gradient,
                                       &results.key_gradient, &results.value_gradient}) {
            EXPECT_TRUE(is_finite(*result, 1));
          }
        }
      }
    }
  }
}

TEST(AttentionTest, ShowsNanAndInfInAMask) {
  for (const attention::Loops& loops : loops_variants()) {
    for (const double bad : {kNan, kInf}) {
      Case given({1, 1, 1, 5, 200, 3});
      given.set_mask([&](int64_t row, int64_t key) { return row == 2 && key == 70 ? bad : -kInf; });
      const Results results(loops, given);
      EXPECT_TRUE(std::isnan(results.logsumexp[2]));
      EXPECT_EQ(results.logsumexp[3], 0);
      EXPECT_FALSE(is_finite(results.output, 0));
      EXPECT_FALSE(is_finite(results.value_gradient, 0));
    }
  }
}

TEST(AttentionTest, DoesNotDependOnThreads) {
  for (const Shape& shape : {Shape{1, 2, 1, 400, 300, 7, true}, Shape{3, 4, 2, 70, 81, 20}}) {
    Case given(shape);
    given.set_mask([](int64_t row, int64_t key) { return key < row - 100 ? -1e9 : 0; });
    expect_right(given);
    for (const attention::Loops& loops : loops_variants()) {
      const Results expected(loops, given);
      for (const int threads : {2, 5}) {
        const Results actual(loops, given, threads);
        EXPECT_TRUE(actual.output.bits == expected.output.bits);
        EXPECT_TRUE(actual.logsumexp == expected.logsumexp);
        EXPECT_TRUE(actual.query_gradient.bits == expected.query_gradient.bits);
        EXPECT_TRUE(actual.key_gradient.bits == expected.key_gradient.bits);
        EXPECT_TRUE(actual.value_gradient.bits == expected.value_gradient.bits);
      }
    }
  }
}

#endif

}  // namespace
}  // namespace mezzo::kernels::test
