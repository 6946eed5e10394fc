add_executable(mezzo_tool_tests EditsTest.cpp FactsYamlTest.cpp FileWriterTest.cpp)
target_link_libraries(mezzo_tool_tests PRIVATE mezzo_tidy GTest::gmock GTest::gtest_main)
target_compile_options(mezzo_tool_tests PRIVATE -O0)
add_test(NAME tool.units COMMAND mezzo_tool_tests --gtest_brief=1)
