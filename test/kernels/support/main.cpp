#include <gtest/gtest.h>

#include <iostream>

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;  // The SKIP_RETURN_CODE that ctest is given.
  testing::InitGoogleTest(&argc, argv);
  if (RUN_ALL_TESTS() != 0) return 1;
  if (GTEST_FLAG_GET(list_tests)) return 0;
  const testing::UnitTest& tests = *testing::UnitTest::GetInstance();
  if (tests.test_to_run_count() == 0) {
    std::cerr << "No test matches the filter.\n";
    return 1;
  }
  return tests.successful_test_count() == 0 ? kSkipped : 0;
}
