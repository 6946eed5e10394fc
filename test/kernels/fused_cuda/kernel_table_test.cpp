#include "cuda/fused/kernel_table.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "cuda/fused/background.h"
#include "cuda/fused/plan.h"
#include "support/fused_programs.h"

namespace mezzo::kernels::test {
namespace {

namespace gpu = fused::gpu;

void wait_for(const std::atomic<bool>& flag) {
  while (!flag) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void wait_for_background() {
  std::atomic<bool> is_idle{false};
  gpu::run_in_background([&] { is_idle = true; });
  wait_for(is_idle);
}

class KernelTableTest : public testing::Test {
 protected:
  // A plain fork would have no background thread.
  void SetUp() override { GTEST_FLAG_SET(death_test_style, "threadsafe"); }
  void TearDown() override { wait_for_background(); }

  const gpu::Structure structure =
      gpu::make_plan(typical_fused_case("lower", {}, {64}).program, {}).structure;
  std::atomic<int> compilations{0};
  std::atomic<bool> has_begun{false};
  std::atomic<bool> may_finish{true};
  gpu::KernelTable table{[this](const std::string& /*source*/, int architecture) {
    ++compilations;
    has_begun = true;
    wait_for(may_finish);
    if (architecture < 50) throw std::runtime_error("it is too old");
    return std::to_string(architecture);
  }};
};

TEST_F(KernelTableTest, DoesNotPauseWhileItCompiles) {
  may_finish = false;
  EXPECT_EQ(table.find(structure, 90, false), nullptr);
  wait_for(has_begun);
  EXPECT_EQ(table.find(structure, 90, false), nullptr);
  may_finish = true;
  wait_for_background();
  EXPECT_NE(table.find(structure, 90, false), nullptr);
  EXPECT_EQ(compilations, 1);
}

TEST_F(KernelTableTest, ThreadsShareOneCompilationForEachArchitecture) {
  std::array<std::thread, 6> threads;
  int count = 0;
  for (std::thread& thread : threads) {
    thread = std::thread([this, architecture = 80 + 10 * (count++ % 2)] {
      table.find(structure, architecture, false);
      EXPECT_EQ(table.find(structure, architecture, true)->image, std::to_string(architecture));
    });
  }
  for (std::thread& thread : threads) thread.join();
  wait_for_background();
  EXPECT_EQ(compilations, 2);
}

TEST_F(KernelTableTest, ReportsAFailureOnce) {
  testing::internal::CaptureStderr();
  for (const int architecture : {30, 30, 35}) {
    EXPECT_EQ(table.find(structure, architecture, true), nullptr);
  }
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "mezzo: some GPU ops will run unfused, which is slower, because it is too old\n");
  EXPECT_EQ(compilations, 2);
}

TEST_F(KernelTableTest, AForkComesBetweenJobsAndItsChildWaitsForNothing) {
  may_finish = false;
  table.find(structure, 90, false);
  wait_for(has_begun);
  std::thread finisher([this] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    may_finish = true;
  });
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    std::exit(may_finish && table.find(structure, 80, true) == nullptr ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  finisher.join();
  EXPECT_NE(table.find(structure, 90, false), nullptr);
}

TEST_F(KernelTableTest, ExitFinishesTheJobBeforeItsStaticObjectsGo) {
  const auto exit_during_a_job = [this](bool from_main_thread) {
    std::thread([this, from_main_thread] {
      gpu::run_in_background([this] {
        std::atexit([] { std::fputs("destroyed", stderr); });
        has_begun = true;
        std::this_thread::sleep_for(std::chrono::milliseconds(50));
        std::fputs("finished ", stderr);
      });
      wait_for(has_begun);
      if (!from_main_thread) std::exit(0);
      pause();
    }).detach();
    wait_for(has_begun);
    if (from_main_thread) std::exit(0);
    pause();
  };
  for (const bool from_main_thread : {true, false}) {
    EXPECT_EXIT(exit_during_a_job(from_main_thread), testing::ExitedWithCode(0),
                "^finished destroyed$");
  }
}

}  // namespace
}  // namespace mezzo::kernels::test
