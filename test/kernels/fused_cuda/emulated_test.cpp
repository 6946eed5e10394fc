#include <gtest/gtest.h>
#include <sys/mman.h>

#include <cstring>
#include <set>

#include "cuda/fused/plan.h"
#include "fused_cuda/cases.h"
#include "fused_cuda/emulator.h"

namespace mezzo::kernels::test {
namespace {

namespace gpu = fused::gpu;

/// Ends where memory that cannot be touched begins, so that a stray read faults.
std::shared_ptr<void> allocate_fenced(size_t bytes) {
  constexpr size_t kFence = 1 << 20;
  const size_t usable = (bytes / kFence + 1) * kFence;
  const size_t total = usable + 2 * kFence;
  auto* all =
      static_cast<char*>(mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(all + kFence, usable, PROT_READ | PROT_WRITE);
  return {all + kFence + (usable - bytes) / 16 * 16, [=](void*) { munmap(all, total); }};
}

gpu::Plan plan_of(const NamedCase& named) {
  return gpu::make_plan(named.make({}).program, named.limits);
}

void expect_right_when_emulated(const std::vector<NamedCase>& cases) {
  std::vector<FusedCase> made;
  std::vector<gpu::Structure> structures;
  for (const NamedCase& named : cases) {
    made.push_back(named.make(allocate_fenced));
    structures.push_back(gpu::make_plan(made.back().program, named.limits).structure);
  }
  const Emulator emulator(structures);
  for (size_t i = 0; i < cases.size(); ++i) {
    SCOPED_TRACE(cases[i].name);
    EXPECT_NO_THROW(emulator.run(gpu::make_plan(made[i].program, cases[i].limits)));
    EXPECT_EQ(check_fused_case(made[i]), "");
  }
}

TEST(EmulatedFusedTest, RunsTypicalPrograms) { expect_right_when_emulated(typical_cases()); }
TEST(EmulatedFusedTest, RunsEveryLayout) { expect_right_when_emulated(layout_cases()); }
TEST(EmulatedFusedTest, RunsRandomPrograms) {
  expect_right_when_emulated(random_cases(1, 20, 2000));
}

TEST(EmulatedFusedSweep, RunsTheLargestPrograms) { expect_right_when_emulated(largest_cases()); }
TEST(EmulatedFusedSweep, RunsEveryRowLength) { expect_right_when_emulated(resized_cases()); }
TEST(EmulatedFusedSweep, RunsSmallRandomPrograms) {
  expect_right_when_emulated(random_cases(100, 300, 3000));
}
TEST(EmulatedFusedSweep, RunsLargeRandomPrograms) {
  expect_right_when_emulated(random_cases(1000, 100, 60000));
}

TEST(EmulatedFusedTest, RepeatsBitForBitInAnyOrderOfThreadsAndTrapsIfMisaligned) {
  const FusedCase one = typical_fused_case("layer_norm_backward");
  const FusedCase other = typical_fused_case("layer_norm_backward");
  gpu::Plan plan = gpu::make_plan(one.program, {2});
  ASSERT_GT(plan.figures.bands, 1);
  const Emulator emulator({plan.structure});
  emulator.run(plan);
  emulator.run(gpu::make_plan(other.program, {2}), true);
  for (size_t i = 0; i < one.buffers.size(); ++i) {
    const size_t bytes = one.buffers[i].initial.size();
    EXPECT_EQ(std::memcmp(one.buffers[i].memory.get(), other.buffers[i].memory.get(), bytes), 0);
  }
  for (const int operand : {0, gpu::kFirstOutput}) {
    ASSERT_TRUE(plan.structure.operands[operand].is_whole);
    plan.figures.operands[operand].address += 8;
    EXPECT_DEATH(emulator.run(plan), "");
    plan.figures.operands[operand].address -= 8;
  }
}

TEST(FusedPlanTest, TheCasesReachEveryLayout) {
  std::set<std::string> reached;
  for (const NamedCase& named : layout_cases()) {
    const gpu::Plan plan = plan_of(named);
    const gpu::Structure& structure = plan.structure;
    std::string layout = std::array{"across", "stream", "down"}[static_cast<int>(structure.walk)];
    if (structure.team() == 1) layout += " alone";
    if (structure.is_staged) layout += " staged";
    if (plan.figures.column_scratch > 0) layout += " in bands";
    reached.insert(layout);
  }
  EXPECT_EQ(reached, (std::set<std::string>{"across", "across in bands", "across staged", "stream",
                                            "stream staged", "stream alone staged", "down",
                                            "down in bands"}));
}

TEST(FusedPlanTest, SizesAndConstantsNeedNoNewKernel) {
  for (const char* name : {"gelu", "layer_norm", "layer_norm_backward", "channels_last_moments"}) {
    FusedCase other = typical_fused_case(name, {}, {200, 760});
    for (fused::Instruction& instruction : other.program.instructions) instruction.constant += 1;
    const gpu::Plan plan = gpu::make_plan(typical_fused_case(name, {}, {40, 768}).program, {132});
    EXPECT_EQ(plan.structure.key(), gpu::make_plan(other.program, {132}).structure.key()) << name;
    EXPECT_EQ(plan.structure.width, 8) << name;
  }
}

TEST(FusedPlanTest, IndicesAreWideOnlyWhereTheyMustBe) {
  fused::Program program = typical_fused_case("lower", {}, {8}).program;
  program.sizes = {int64_t{1} << 30};
  EXPECT_FALSE(gpu::make_plan(program, {132}).structure.is_wide);
  program.inputs[0].address.strides[0] = 5;
  EXPECT_TRUE(gpu::make_plan(program, {132}).structure.is_wide);
}

TEST(EmulatedFusedSweep, GuardsHoldAtHugePositions) {
  const auto make = [](int64_t stride, int64_t offset, int64_t size) -> NamedCase {
    return {"guard", [=](const Allocate& allocate) {
              FusedBuilder builder({}, {}, {9, 16}, allocate);
              const int guard = builder.guard({offset, {stride, 1}}, size);
              builder.store(builder.load(fused::Element::fp32, builder.dense(), 1U << guard),
                            fused::Element::fp32, builder.dense());
              return builder.finish();
            }};
  };
  constexpr int64_t kHuge = int64_t{1} << 32;
  expect_right_when_emulated({make(kHuge, -2 * kHuge, 3 * kHuge + 4), make(16, kHuge, 8),
                              make(16, -kHuge, 8), make(16, kHuge, kHuge + 20),
                              make(16, -3, INT64_MAX), make(16, 0, 0)});
}

}  // namespace
}  // namespace mezzo::kernels::test
