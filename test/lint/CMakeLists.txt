find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME lint.rules
  COMMAND Python3::Interpreter -m pytest -q -p no:cacheprovider ${CMAKE_CURRENT_SOURCE_DIR}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
