find_package(Python3 REQUIRED COMPONENTS Interpreter)

function(mezzo_add_pytest name)
  add_test(NAME e2e.${name}
    COMMAND Python3::Interpreter -m pytest -q -rs -p no:cacheprovider
      ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py --mezzo-build=${PROJECT_BINARY_DIR}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(e2e.${name} PROPERTIES TIMEOUT 3600 ${ARGN})
endfunction()

mezzo_add_pytest(training)
mezzo_add_pytest(builds LABELS full)
mezzo_add_pytest(dev_script)
mezzo_add_pytest(halves_agree)
mezzo_add_pytest(demo_and_bench LABELS full)
