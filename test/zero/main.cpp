#include <ATen/Context.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>

#include "mezzo/ranks.h"

namespace {

/// The launcher shows the stdout of rank 0 alone, and the stderr of all.
class FailuresOnStderr : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo& test) override { test_ = &test; }

  void OnTestPartResult(const testing::TestPartResult& result) override {
    // GoogleTest has left the test, so this rank is out of step and the others would wait for it.
    const bool ends_job = result.fatally_failed() && mezzo::world_size() > 1;
    if (!result.failed() || (mezzo::rank() == 0 && !ends_job)) return;
    dprintf(stderr_, "%s.%s FAILED at %s:%d\n%s\n", test_ ? test_->test_suite_name() : "",
            test_ ? test_->name() : "", result.file_name() ? result.file_name() : "an exception",
            result.line_number(), result.message());
    if (!ends_job) return;
    std::fflush(stdout);
    std::_Exit(1);
  }

  const testing::TestInfo* test_ = nullptr;
  /// A copy, since some tests capture stderr.
  int stderr_ = dup(STDERR_FILENO);
};

}  // namespace

int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  testing::UnitTest::GetInstance()->listeners().Append(new FailuresOnStderr);
  at::globalContext().setAllowTF32CuDNN(false);
  const int status = RUN_ALL_TESTS();
  // The first rank to exit with a failure ends the others.
  std::fflush(stdout);
  mezzo::barrier();
  return status;
}
