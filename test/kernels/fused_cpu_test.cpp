#include "mezzo/kernels/fused_cpu.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <ostream>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#ifdef MEZZO_WITH_HIGHWAY
#include <hwy/targets.h>
#endif

#include "cpu/fused_loops.h"
#include "support/fused_programs.h"
#include "support/numbers.h"
#include "support/variants.h"

namespace mezzo::kernels::test {
namespace {

using fused::Element;
using fused::Op;
using fused::Store;

struct LoopsVariant {
  std::string name;
  const fused::Loops* loops;
};

std::ostream& operator<<(std::ostream& out, const LoopsVariant& variant) {
  return out << variant.name;
}

std::vector<LoopsVariant> loops_variants() {
  std::vector<LoopsVariant> variants = {{"scalar", &fused::scalar_loops()}};
#ifdef MEZZO_WITH_HIGHWAY
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    variants.push_back(
        {std::string("highway_") + hwy::TargetName(target), &fused::highway_loops()});
    hwy::SetSupportedTargetsForTest(0);
  }
#endif
  return variants;
}

void fill_input(const FusedBuilder& builder, int input, const std::vector<float>& values) {
  std::copy(values.begin(), values.end(),
            static_cast<float*>(const_cast<void*>(builder.program().inputs[input].data)));
}

const float* output_of(const FusedCase& ran, int output = 0) {
  return static_cast<const float*>(ran.program.outputs[output].data);
}

bool same_bytes(const FusedCase& a, const FusedCase& b) {
  return std::equal(a.buffers.begin(), a.buffers.end(), b.buffers.begin(),
                    [](const FusedBuffer& x, const FusedBuffer& y) {
                      return std::memcmp(x.memory.get(), y.memory.get(), x.initial.size()) == 0;
                    });
}

/// Puts the buffer's last margin at the start of a page.
std::shared_ptr<void> allocate_before_page(size_t bytes) {
  const auto page = static_cast<size_t>(getpagesize());
  const size_t size = (bytes / page + 2) * page;
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return {static_cast<char*>(pages) + size - page + kFusedMarginBytes - bytes,
          [=](void*) { munmap(pages, size); }};
}

void protect_last_margins(const FusedCase& test_case, int protection) {
  for (const FusedBuffer& buffer : test_case.buffers) {
    char* end = static_cast<char*>(buffer.memory.get()) + buffer.initial.size();
    ASSERT_EQ(mprotect(end - kFusedMarginBytes, kFusedMarginBytes, protection), 0);
  }
}

std::vector<float> special_values() {
  std::vector<float> values = {NAN};
  for (const float value : {0.0F, 0x1p-149F, 0x1p-126F, 1.0F, 1.00390625F, 1.01171875F, 65520.0F,
                            0x1.fffffep127F, INFINITY}) {
    values.insert(values.end(), {value, -value});
  }
  return values;
}

/// Every kind of float, the range where functions bend, and the edges where they change formula.
std::vector<float> hard_arguments() {
  std::vector<float> values = special_values();
  std::mt19937 random(1);
  for (int count = 0; count < 4000; ++count) {
    values.push_back(static_cast<float>(decode(Dtype::fp32, random())));
    const float fraction = static_cast<float>(random()) * 0x1p-31F - 1;
    values.insert(values.end(), {fraction, 5 * fraction, 110 * fraction});
    values.push_back(static_cast<float>(static_cast<double>(random() % 400000) * M_PI_2));
  }
  for (const float edge : {88.72284F, -87.33655F, -103.97208F, -1.0F, 1.0F, 0x1p18F}) {
    values.insert(values.end(), {std::nextafter(edge, -1e9F), edge, std::nextafter(edge, 1e9F)});
  }
  return values;
}

class FusedCpuTest : public testing::TestWithParam<LoopsVariant> {
 protected:
  FusedCase run(FusedCase test_case, int threads = 3) const {
    fused::run_with(*GetParam().loops, test_case.program, on_threads(threads));
    return test_case;
  }

  std::string fault_of(FusedCase test_case) const {
    return check_fused_case(run(std::move(test_case)));
  }

  FusedCase apply(Op op, const std::vector<std::vector<float>>& operands) const {
    FusedBuilder b({}, {}, {static_cast<int64_t>(operands[0].size())});
    for (const std::vector<float>& values : operands) {
      fill_input(b, b.load(Element::fp32, b.dense()), values);
    }
    const int result = b.apply(op, 0, 1, 2);
    for (const Element type : {Element::fp32, Element::fp16, Element::bf16, Element::boolean}) {
      b.store(result, type, b.dense());
    }
    return run(b.finish());
  }
};

TEST_P(FusedCpuTest, RunsTypicalPrograms) {
  for (const std::string& name : typical_fused_names()) {
    EXPECT_EQ(fault_of(typical_fused_case(name)), "") << name;
  }
}

TEST_P(FusedCpuTest, RunsRandomPrograms) {
  for (uint32_t seed = 0; seed < 200; ++seed) {
    ASSERT_EQ(fault_of(random_fused_case(seed, 3000)), "") << "seed " << seed;
  }
}

TEST_P(FusedCpuTest, TouchesNothingPastATensor) {
  // A transposition that reads its input in place, in runs that are not whole vectors.
  FusedBuilder b({}, {}, {16, 5}, allocate_before_page);
  const int x = b.load(Element::fp32, b.dense());
  b.store(x, Element::fp32, b.dense());
  b.store(x, Element::bf16, b.dense({1, 0}));
  b.store(b.apply(Op::row_sum, x), Element::fp32, {}, Store::row);
  std::vector<FusedCase> cases = {b.finish()};
  for (uint32_t seed = 500; seed < 600; ++seed) {
    cases.push_back(random_fused_case(seed, 1000, allocate_before_page));
  }
  for (const FusedCase& each : cases) {
    protect_last_margins(each, PROT_NONE);
    run(each);
    protect_last_margins(each, PROT_READ);
    EXPECT_EQ(check_fused_case(each), "");
  }
}

TEST_P(FusedCpuTest, RunsLargeRandomProgramsAlikeOnAnyThreads) {
  for (uint32_t seed = 1000; seed < 1010; ++seed) {
    const FusedCase shared = run(random_fused_case(seed, 70000));
    ASSERT_EQ(check_fused_case(shared), "") << "seed " << seed;
    ASSERT_TRUE(same_bytes(shared, run(random_fused_case(seed, 70000), 1))) << "seed " << seed;
  }
}

TEST_P(FusedCpuTest, RunsEachWayOfCuttingTheSpaceAlikeOnAnyThreads) {
  const std::pair<const char*, Sizes> cases[] = {
      {"layer_norm", {2, 16500}},             // Threads share each row.
      {"layer_norm_backward", {2, 16500}},    // Long rows, with column sums.
      {"channels_last_moments", {70, 2100}},  // Several bands and pieces.
      {"channels_last_moments", {40000, 1}},
      {"channels_last_group_moments", {2, 2100, 3, 4}},
      {"channels_last_batch_norm", {35, 2100}},
      {"concatenation", {2, 30, 6, 128}},  // Cut at its guards.
      {"to_channels_last", {2, 130, 150}},
      {"channels_last_batch_norm", {300, 24}},  // Rows too narrow to be a tile's rows.
  };
  for (const auto& [name, sizes] : cases) {
    const FusedCase shared = run(typical_fused_case(name, {}, sizes));
    EXPECT_EQ(check_fused_case(shared), "") << name;
    EXPECT_TRUE(same_bytes(shared, run(typical_fused_case(name, {}, sizes), 1))) << name;
  }
}

TEST_P(FusedCpuTest, ReducesManyLongRows) {
  constexpr int64_t kRows = 33;
  constexpr int64_t kColumns = 16400;
  FusedBuilder b({}, {kRows}, {kColumns});
  std::vector<float> values(kRows * kColumns);
  for (size_t at = 0; at < values.size(); ++at) values[at] = static_cast<float>(at % 101);
  fill_input(b, b.load(Element::fp32, b.dense()), values);
  const int shifted = b.apply(Op::subtract, 0, b.apply(Op::row_max, 0));
  b.store(b.apply(Op::add, shifted, b.apply(Op::row_sum, shifted)), Element::fp32, b.dense());
  const FusedCase ran = run(b.finish());
  for (int64_t first = 0; first < kRows * kColumns; first += kColumns) {
    float sum = 0;
    for (int64_t at = first; at < first + kColumns; ++at) sum += values[at] - 100;
    for (int64_t at = first; at < first + kColumns; ++at) {
      ASSERT_EQ(output_of(ran)[at], values[at] - 100 + sum) << at;
    }
  }
}

TEST_P(FusedCpuTest, KeepsTheDigitsOfLongSums) {
  constexpr int64_t kTerms = 3000000;
  FusedBuilder rows({}, {2}, {kTerms});
  rows.store(rows.apply(Op::row_sum, rows.constant(0.1F)), Element::fp32, rows.dense({0}),
             Store::row);
  FusedBuilder columns({}, {kTerms}, {2});
  columns.store(columns.constant(0.1F), Element::fp32, columns.dense({1}), Store::column_sum);
  EXPECT_NEAR(output_of(run(rows.finish()))[1], 0.1 * kTerms, 2e-7 * kTerms);
  EXPECT_NEAR(output_of(run(columns.finish()))[1], 0.1 * kTerms, 2e-7 * kTerms);
}

TEST_P(FusedCpuTest, RowMaxFindsNanInAnyColumn) {
  for (const int64_t columns : {5, 77, 20000}) {
    for (const int64_t column : {int64_t{0}, columns / 2, columns - 1}) {
      FusedBuilder b({}, {2}, {columns});
      std::vector<float> values(2 * columns, -INFINITY);
      values[column] = NAN;
      fill_input(b, b.load(Element::fp32, b.dense()), values);
      b.store(b.apply(Op::row_max, 0), Element::fp32, b.dense({0}), Store::row);
      const FusedCase ran = run(b.finish());
      EXPECT_TRUE(std::isnan(output_of(ran)[0])) << column << " of " << columns;
      EXPECT_EQ(output_of(ran)[1], -INFINITY);
    }
  }
}

TEST_P(FusedCpuTest, FunctionsHoldForAnyArgument) {
  const std::vector<float> arguments = hard_arguments();
  for (int op = static_cast<int>(Op::round_fp16); op <= static_cast<int>(Op::erf); ++op) {
    EXPECT_EQ(check_fused_case(apply(static_cast<Op>(op), {arguments})), "") << "op " << op;
  }
}

TEST_P(FusedCpuTest, OddFunctionsKeepTheSignOfZero) {
  for (const Op op : {Op::round_fp16, Op::round_bf16, Op::square_root, Op::expm1, Op::log1p,
                      Op::sin, Op::tanh, Op::erf}) {
    const FusedCase ran = apply(op, {{0.0F, -0.0F}});
    EXPECT_EQ(encode(Dtype::fp32, output_of(ran)[0]), 0U) << "op " << static_cast<int>(op);
    EXPECT_EQ(encode(Dtype::fp32, output_of(ran)[1]), 1U << 31) << "op " << static_cast<int>(op);
  }
}

TEST_P(FusedCpuTest, FunctionsReachTheirLimitsExactly) {
  for (const Op op : {Op::tanh, Op::sigmoid, Op::erf}) {
    const FusedCase ran = apply(op, {{20, INFINITY, -INFINITY}});
    EXPECT_EQ(std::vector<float>(output_of(ran), output_of(ran) + 3),
              std::vector<float>({1, 1, op == Op::sigmoid ? 0.0F : -1.0F}));
  }
  const FusedCase ran = apply(Op::exp, {{0, -INFINITY}});
  EXPECT_EQ(output_of(ran)[0], 1);
  EXPECT_EQ(output_of(ran)[1], 0);
}

TEST_P(FusedCpuTest, ArithmeticHoldsForSpecialValues) {
  std::vector<std::vector<float>> operands(3);
  for (const float a : special_values()) {
    for (const float b : special_values()) {
      operands[0].push_back(a);
      operands[1].push_back(b);
      operands[2].push_back(3);
    }
  }
  for (int op = static_cast<int>(Op::add); op <= static_cast<int>(Op::select); ++op) {
    EXPECT_EQ(check_fused_case(apply(static_cast<Op>(op), operands)), "") << "op " << op;
  }
}

TEST_P(FusedCpuTest, RoundsAProductBeforeItIsAdded) {
  FusedBuilder b({}, {}, {2});
  fill_input(b, b.load(Element::fp32, b.dense()), {1 + 0x1p-13F, 1 + 0x1p-13F});
  const int sum = b.apply(Op::add, b.apply(Op::multiply, 0, 0), b.constant(-1));
  b.store(sum, Element::fp32, b.dense());
  EXPECT_EQ(output_of(run(b.finish()))[1], 0x1p-12F);
}

TEST_P(FusedCpuTest, SwapsTwoTensorsInPlace) {
  FusedBuilder b({}, {}, {4096});
  const int first = b.load(Element::fp32, b.dense());
  const int second = b.load(Element::fp32, b.dense());
  b.store_over_input(first, 1);
  b.store_over_input(second, 0);
  EXPECT_EQ(fault_of(b.finish()), "");
}

TEST_P(FusedCpuTest, ThreadsMayRunProgramsAtOnce) {
  std::vector<FusedCase> cases(4);
  for (FusedCase& each : cases) each = typical_fused_case("rms_norm_backward");
  const FusedCase alone = run(typical_fused_case("rms_norm_backward"));
  std::vector<std::thread> threads;
  threads.reserve(cases.size());
  for (const FusedCase& each : cases) threads.emplace_back([&] { run(each); });
  for (std::thread& thread : threads) thread.join();
  for (const FusedCase& each : cases) EXPECT_TRUE(same_bytes(each, alone));
}

TEST_P(FusedCpuTest, PublicFunctionChoosesLoops) {
  const FusedCase gelu = typical_fused_case("gelu");
  fused::run_on_cpu(gelu.program, on_threads(2));
  EXPECT_EQ(check_fused_case(gelu), "");
}

INSTANTIATE_TEST_SUITE_P(, FusedCpuTest, testing::ValuesIn(loops_variants()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace mezzo::kernels::test
