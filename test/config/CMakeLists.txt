add_executable(mezzo_config_tests
  auto_test.cpp
  fuzz_test.cpp
  keys_test.cpp
  scaler_trace_test.cpp
  schedule_test.cpp
  sections_test.cpp
  syntax_test.cpp)
target_link_libraries(mezzo_config_tests PRIVATE mezzo_config GTest::gmock GTest::gtest_main)
target_compile_options(mezzo_config_tests PRIVATE -O0)
set_target_properties(mezzo_config_tests PROPERTIES UNITY_BUILD ${MEZZO_UNITY_BUILD})
mezzo_enable_warnings(mezzo_config_tests)
add_test(NAME config.units COMMAND mezzo_config_tests --gtest_brief=1)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME config.command_line
  COMMAND Python3::Interpreter -m pytest -q -p no:cacheprovider
    ${CMAKE_CURRENT_SOURCE_DIR}/test_command_line.py)
set_tests_properties(config.command_line PROPERTIES ENVIRONMENT MEZZO_RUN=$<TARGET_FILE:mezzo-run>)
