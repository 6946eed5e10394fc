find_program(MEZZO_LIT lit REQUIRED)
find_program(MEZZO_FILECHECK FileCheck REQUIRED
  HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_TOOLS_BINARY_DIR}/../libexec/llvm)

# The checks' tests use LibTorch's own headers.
set(torch_flags -std=c++17 -isystem ${TORCH_INSTALL_PREFIX}/include/torch/csrc/api/include
  -idirafter ${TORCH_INSTALL_PREFIX}/include)

add_library(mezzo_other_plugin MODULE Inputs/plugin.cpp)
target_link_libraries(mezzo_other_plugin PRIVATE mezzo_clang)
target_compile_options(mezzo_other_plugin PRIVATE -O0)

list(JOIN torch_flags " " torch_flags)
cmake_path(GET MEZZO_FILECHECK PARENT_PATH llvm_test_tools)
function(mezzo_add_lit name suite)
  add_test(NAME lit.${name} COMMAND ${MEZZO_LIT} --succinct --verbose --no-progress-bar
    --param tidy=$<TARGET_FILE:mezzo-tidy> --param output=${CMAKE_CURRENT_BINARY_DIR}
    --param plugin=$<TARGET_FILE:mezzo-tidy-plugin> --param llvm=${LLVM_TOOLS_BINARY_DIR}
    --param other_plugin=$<TARGET_FILE:mezzo_other_plugin>
    --param tools=${llvm_test_tools} "--param=flags=${torch_flags}"
    ${CMAKE_CURRENT_SOURCE_DIR}/${suite} ${ARGN})
endfunction()

# These parse LibTorch's headers again and again.
set(slow_programs "programs/(plugin|shared-header)")
mezzo_add_lit(checks checks)
mezzo_add_lit(driver driver)
mezzo_add_lit(programs programs --filter-out=${slow_programs})
mezzo_add_lit(more_programs programs --filter=${slow_programs})
set_tests_properties(lit.more_programs PROPERTIES LABELS full)
