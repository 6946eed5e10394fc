find_package(Threads REQUIRED)

add_executable(mezzo_kernels_test
  attention_test.cpp
  buckets_test.cpp
  copy_test.cpp
  cross_entropy_test.cpp
  few_row_product_test.cpp
  fused_cpu_test.cpp
  huge_test.cpp
  loss_scale_test.cpp
  mark_test.cpp
  reconcile_test.cpp
  rescale_test.cpp
  scheduling_test.cpp
  update_test.cpp
  support/array.cpp
  support/emulated_cuda.cpp
  support/fused_programs.cpp
  support/kernel_test.cpp
  support/main.cpp
  support/matrix_test.cpp
  support/numbers.cpp
  support/real_cuda.cpp
  support/variants.cpp)
target_include_directories(mezzo_kernels_test PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(mezzo_kernels_test
  PRIVATE mezzo_kernels mezzo_kernels_internal GTest::gtest Threads::Threads)
target_precompile_headers(mezzo_kernels_test PRIVATE <gtest/gtest.h>)
mezzo_enable_warnings(mezzo_kernels_test)
# Enough for the reference loops and the emulation, and much quicker to compile than -O3.
if(CMAKE_CXX_FLAGS_RELEASE MATCHES -O3)
  target_compile_options(mezzo_kernels_test PRIVATE -O1)
endif()

# A CPU forgives a misaligned vector access, and a GPU does not. This makes the emulation trap.
set_source_files_properties(support/emulated_cuda.cpp PROPERTIES
  COMPILE_OPTIONS "-fsanitize=alignment;-fsanitize-undefined-trap-on-error"
  SKIP_PRECOMPILE_HEADERS ON)

if(MEZZO_WITH_CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_compile_definitions(mezzo_kernels_test PRIVATE MEZZO_WITH_CUDA)
  target_link_libraries(mezzo_kernels_test PRIVATE CUDA::cudart)
endif()

function(mezzo_add_kernel_test name filter)
  add_test(NAME kernels.${name} COMMAND mezzo_kernels_test "--gtest_filter=${filter}")
  set_tests_properties(kernels.${name} PROPERTIES SKIP_RETURN_CODE 77 ${ARGN})
endfunction()

mezzo_add_kernel_test(attention "AttentionTest.*")
mezzo_add_kernel_test(scheduling "SchedulingTest.*")
foreach(variant IN ITEMS scalar highway emulated_cuda cuda)
  mezzo_add_kernel_test(${variant} "*/${variant}*:-HugeTest.*")
  mezzo_add_kernel_test(${variant}.huge "HugeTest.*/${variant}*" LABELS full RESOURCE_LOCK memory)
endforeach()

if(MEZZO_WITH_CUDA)
  find_program(MEZZO_COMPUTE_SANITIZER compute-sanitizer HINTS ${CUDAToolkit_BIN_DIR})
endif()
if(MEZZO_COMPUTE_SANITIZER)
  foreach(tool IN ITEMS memcheck racecheck synccheck)
    add_test(NAME kernels.cuda.${tool}
      COMMAND ${MEZZO_COMPUTE_SANITIZER} --tool ${tool} --error-exitcode 1 --require-cuda-init no
        $<TARGET_FILE:mezzo_kernels_test> "--gtest_filter=*/cuda*:-HugeTest.*")
    set_tests_properties(kernels.cuda.${tool} PROPERTIES SKIP_RETURN_CODE 77 LABELS full)
  endforeach()
endif()

add_subdirectory(fused_cuda)
