add_executable(mezzo_tool_tests
  EditsTest.cpp
  FactsYamlTest.cpp
  FileWriterTest.cpp
  OpTableTest.cpp
  PortableEditsTest.cpp
  ProgramTest.cpp
  RuntimeNamespaceTest.cpp)
target_link_libraries(mezzo_tool_tests PRIVATE mezzo_tidy GTest::gmock GTest::gtest_main)
target_compile_options(mezzo_tool_tests PRIVATE -O0)
add_test(NAME tool.units COMMAND mezzo_tool_tests --gtest_brief=1)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
foreach(name cache files scaling)
  add_test(NAME tool.${name}
    COMMAND Python3::Interpreter -m pytest -q -s -p no:cacheprovider
      ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py --tidy=$<TARGET_FILE:mezzo-tidy>
      --llvm=${LLVM_TOOLS_BINARY_DIR})
endforeach()
set_tests_properties(tool.scaling PROPERTIES LABELS full)
