#include <gtest/gtest.h>

#include <filesystem>
#include <set>
#include <stdexcept>

#include "cuda/fused/nvrtc_compiler.h"
#include "cuda/fused/plan.h"
#include "cuda/fused/source.h"
#include "fused_cuda/cases.h"
#include "fused_cuda/scratch_folder.h"

namespace mezzo::kernels::test {
namespace {

namespace gpu = fused::gpu;

constexpr int kUnknownArchitecture = 9990;
constexpr const char* kEmptyKernel = "extern \"C\" __global__ void empty() {}";

std::string compile_uncached(const std::string& source, int architecture) {
  return gpu::compile_with_nvrtc(source, architecture, {"", 0});
}

void expect_to_compile(const std::vector<NamedCase>& cases, int architecture) {
  std::set<std::string> keys;
  for (const NamedCase& named : cases) {
    SCOPED_TRACE(named.name);
    const gpu::Plan plan = gpu::make_plan(named.make({}).program, named.limits);
    if (!keys.emplace(plan.structure.key()).second) continue;
    std::string image;
    EXPECT_NO_THROW(image = compile_uncached(gpu::generate_source(plan.structure), architecture));
    EXPECT_EQ(image.substr(0, 4), "\177ELF");
    EXPECT_NE(image.find(gpu::kernel_name(plan.kernels - 1)), std::string::npos);
  }
}

std::string ptx_of(const FusedCase& made) {
  const gpu::Plan plan = gpu::make_plan(made.program, {132});
  return compile_uncached(gpu::generate_source(plan.structure), kUnknownArchitecture);
}

TEST(NvrtcTest, CompilesEveryLayout) { expect_to_compile(layout_cases(), 90); }
TEST(NvrtcTest, CompilesWithoutInstructionsForBf16) { expect_to_compile({layout_cases()[0]}, 75); }

TEST(NvrtcSweep, CompilesTypicalPrograms) { expect_to_compile(typical_cases(), 90); }
TEST(NvrtcSweep, CompilesTheLargestPrograms) { expect_to_compile(largest_cases(), 90); }
TEST(NvrtcSweep, CompilesEveryRowLength) { expect_to_compile(resized_cases(), 90); }
TEST(NvrtcSweep, CompilesRandomPrograms) {
  expect_to_compile(random_cases(1, 20, 2000), 90);
  expect_to_compile(random_cases(100, 20, 3000), 75);
  expect_to_compile(random_cases(1000, 20, 60000), 80);
}

TEST(NvrtcTest, ANewerGpuGetsPtxWithWideAccessesAndNoContraction) {
  FusedBuilder builder({}, {}, {64});
  const int x = builder.load(fused::Element::bf16, builder.dense());
  builder.store(builder.apply(fused::Op::add, builder.apply(fused::Op::multiply, x, x), x),
                fused::Element::bf16, builder.dense());
  const std::string ptx = ptx_of(builder.finish());
  for (const char* wanted : {"ld.global.v4.", "st.global.v4.", "mul.rn.f32", "add.rn.f32"}) {
    EXPECT_NE(ptx.find(wanted), std::string::npos) << wanted;
  }
  for (const char* unwanted : {"fma.", ".ftz", ".local", "div."}) {
    EXPECT_EQ(ptx.find(unwanted), std::string::npos) << unwanted;
  }
}

TEST(NvrtcTest, SaysWhyItCannotCompile) {
  const auto reason = [](const char* source, int architecture) -> std::string {
    try {
      return compile_uncached(source, architecture);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
  };
  EXPECT_NE(reason("int x = undeclared;", 90).find("undeclared"), std::string::npos);
  EXPECT_NE(reason(kEmptyKernel, 20).find("sm_20"), std::string::npos);
}

TEST(NvrtcTest, CachesEachArchitectureAndRebuildsADamagedEntry) {
  const ScratchFolder folder;
  const gpu::DiskCache cache(folder.path(), 1 << 20);
  const std::string image = gpu::compile_with_nvrtc(kEmptyKernel, 90, cache);
  const std::filesystem::path entry = *std::filesystem::directory_iterator(folder.path());
  const std::filesystem::path link = folder.path() + "/link";
  std::filesystem::create_hard_link(entry, link);
  EXPECT_EQ(gpu::compile_with_nvrtc(kEmptyKernel, 90, cache), image);
  EXPECT_TRUE(std::filesystem::equivalent(entry, link)) << "it was compiled again";
  EXPECT_NE(gpu::compile_with_nvrtc(kEmptyKernel, 80, cache), image);
  std::filesystem::resize_file(entry, 100);
  EXPECT_EQ(gpu::compile_with_nvrtc(kEmptyKernel, 90, cache), image);
  EXPECT_GT(std::filesystem::file_size(entry), image.size());
}

}  // namespace
}  // namespace mezzo::kernels::test
