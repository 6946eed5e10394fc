find_package(Python3 REQUIRED COMPONENTS Interpreter)

mezzo_add_zero_program(mezzo_docs_errors SOURCES errors.cpp LIBRARIES mezzo::runtime)

add_executable(mezzo_docs_config_keys config_keys.cpp)
target_link_libraries(mezzo_docs_config_keys PRIVATE mezzo_config)
set_target_properties(mezzo_docs_config_keys PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
mezzo_enable_warnings(mezzo_docs_config_keys)

foreach(name links references errors quick_start tutorial embedding)
  add_test(NAME docs.${name}
    COMMAND Python3::Interpreter -m pytest -q -p no:cacheprovider
      ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py --mezzo-build=${PROJECT_BINARY_DIR}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
set_tests_properties(docs.quick_start docs.tutorial docs.embedding PROPERTIES LABELS full)
