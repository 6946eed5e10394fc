find_package(Python3 REQUIRED COMPONENTS Interpreter)

# The test is named after its folder, as in e2e.training.
function(mezzo_add_pytest name)
  cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" MARKED "FILES;OPTIONS;PROPERTIES")
  list(TRANSFORM arg_FILES PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  if(arg_MARKED)
    list(APPEND arg_FILES -m ${arg_MARKED})
  endif()
  add_test(NAME ${folder}.${name}
    COMMAND Python3::Interpreter -m pytest -q -rfEs -p no:cacheprovider
      ${arg_FILES} ${arg_OPTIONS} --mezzo-build=${PROJECT_BINARY_DIR}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${folder}.${name} PROPERTIES TIMEOUT 3600 ${arg_PROPERTIES})
endfunction()

# One process, so that these share a workspace, its precompiled headers and its originals.
set(training test_training.py test_configs.py test_idioms.py test_half_weights.py test_generated.py
  test_ranks.py test_fusions.py test_audit.py test_audit_page.py test_audit_profile.py
  test_precision.py test_lora.py test_own_precision.py test_state.py test_zoo.py)
# It is by far the longest of the quick suite, so it starts first and the others run beside it.
# Clang compiles its programs in a third of GCC's time. The slow tests use GCC.
mezzo_add_pytest(training FILES ${training} MARKED "not full" OPTIONS --clang
  PROPERTIES COST 1000 RESOURCE_LOCK lab-clang)
mezzo_add_pytest(generated_with_clang FILES test_generated.py MARKED full OPTIONS --clang
  PROPERTIES LABELS full RESOURCE_LOCK lab-clang)
mezzo_add_pytest(more_training FILES ${training} MARKED full
  PROPERTIES LABELS full COST 900 TIMEOUT 7200)

mezzo_add_pytest(dev_script FILES test_dev_script.py MARKED "not full")
mezzo_add_pytest(environments FILES test_dev_script.py MARKED full PROPERTIES LABELS full)
mezzo_add_pytest(audit_guard FILES test_audit_guard.py)
mezzo_add_pytest(traces FILES test_traces.py)
mezzo_add_pytest(halves_agree FILES test_halves_agree.py)
mezzo_add_pytest(demo_and_bench FILES test_demo_and_bench.py PROPERTIES LABELS full COST 800)
