# Nothing here is optimized, since compiling it takes longer than running it.
add_library(mezzo_fused_cuda_cases STATIC
  cases.cpp ../support/fused_programs.cpp ../support/numbers.cpp)
target_include_directories(mezzo_fused_cuda_cases PUBLIC ..)
target_link_libraries(mezzo_fused_cuda_cases PUBLIC mezzo_fused_cuda)
target_compile_options(mezzo_fused_cuda_cases PUBLIC -O0)
mezzo_enable_warnings(mezzo_fused_cuda_cases)

function(mezzo_add_fused_cuda_program target)
  add_executable(${target} ${ARGN} ../support/main.cpp)
  target_link_libraries(${target}
    PRIVATE mezzo_fused_cuda_cases GTest::gtest Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ${MEZZO_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 0)
  mezzo_enable_warnings(${target})
endfunction()

function(mezzo_add_fused_cuda_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "FILTER;LABEL" "COMMAND")
  add_test(NAME kernels.fused_cuda.${name} COMMAND ${test_COMMAND} --gtest_filter=${test_FILTER})
  set_tests_properties(kernels.fused_cuda.${name} PROPERTIES
    SKIP_RETURN_CODE 77
    LABELS "${test_LABEL}"
    ENVIRONMENT MEZZO_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
endfunction()

set(program mezzo_fused_cuda_host_test)
mezzo_add_fused_cuda_program(${program}
  disk_cache_test.cpp emulated_test.cpp emulator.cpp fibers.cpp kernel_table_test.cpp)
set_source_files_properties(fibers.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_definitions(${program} PRIVATE
  MEZZO_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  MEZZO_HOST_SHIM="${CMAKE_CURRENT_SOURCE_DIR}/host_shim.inc")
mezzo_add_fused_cuda_test(host COMMAND ${program} FILTER "*Test.*")
mezzo_add_fused_cuda_test(host.sweep COMMAND ${program} FILTER "*Sweep.*" LABEL full)

if(NOT MEZZO_WITH_CUDA)
  return()
endif()

set(program mezzo_fused_cuda_driver_test)
mezzo_add_fused_cuda_program(${program} fake_driver_test.cpp)
target_link_libraries(${program} PRIVATE CUDA::cudart)
mezzo_add_fused_cuda_test(fake_driver COMMAND ${program} FILTER "*")

set(program mezzo_fused_cuda_toolkit_test)
mezzo_add_fused_cuda_program(${program} gpu_test.cpp nvrtc_test.cpp)
target_link_libraries(${program} PRIVATE CUDA::cudart)
mezzo_add_fused_cuda_test(nvrtc COMMAND ${program} FILTER "NvrtcTest.*")
mezzo_add_fused_cuda_test(nvrtc.sweep COMMAND ${program} FILTER "NvrtcSweep.*" LABEL full)
mezzo_add_fused_cuda_test(gpu COMMAND ${program} FILTER "GpuFusedTest.*")
mezzo_add_fused_cuda_test(gpu.sweep COMMAND ${program} FILTER "GpuFusedSweep.*" LABEL full)

if(MEZZO_COMPUTE_SANITIZER)
  foreach(tool IN ITEMS memcheck racecheck synccheck)
    mezzo_add_fused_cuda_test(gpu.${tool} FILTER "GpuFusedTest.*" LABEL full
      COMMAND ${MEZZO_COMPUTE_SANITIZER} --tool ${tool} --error-exitcode 1 --require-cuda-init no
        $<TARGET_FILE:${program}>)
  endforeach()
endif()
