# mezzo_cuda_parts compiles what a build with CUDA has and one without does not, and links the parts
# of the product among it. That proves the CUDA path in a fraction of a whole build's time.
if(NOT MEZZO_WITH_CUDA)
  return()
endif()

function(sources_that_differ out folder)
  file(GLOB_RECURSE sources ${folder}/*.cpp)
  foreach(source IN LISTS sources)
    file(STRINGS ${source} conditions REGEX "^#if.*WITH_CUDA")
    if(conditions)
      list(APPEND found ${source})
    endif()
  endforeach()
  set(${out} ${found} PARENT_SCOPE)
endfunction()

sources_that_differ(of_runtime ${PROJECT_SOURCE_DIR}/runtime)
add_library(mezzo_cuda_parts SHARED EXCLUDE_FROM_ALL ${of_runtime})
target_include_directories(mezzo_cuda_parts PRIVATE
  ${PROJECT_SOURCE_DIR}/runtime/include ${PROJECT_SOURCE_DIR}/runtime/src)
target_link_libraries(mezzo_cuda_parts PRIVATE torch mezzo_kernels OpenMP::OpenMP_CXX)
target_link_options(mezzo_cuda_parts PRIVATE LINKER:--no-undefined ${MEZZO_TORCH_LINK_OPTIONS})

sources_that_differ(of_tests ${PROJECT_SOURCE_DIR}/test)
add_library(mezzo_cuda_test_parts OBJECT EXCLUDE_FROM_ALL ${of_tests})
target_include_directories(mezzo_cuda_test_parts PRIVATE ${PROJECT_SOURCE_DIR}/test/kernels)
target_link_libraries(mezzo_cuda_test_parts PRIVATE torch mezzo_kernels GTest::gtest)

foreach(target mezzo_cuda_parts mezzo_cuda_test_parts)
  target_compile_definitions(${target} PRIVATE MEZZO_WITH_CUDA)
  target_compile_features(${target} PRIVATE cxx_std_${MEZZO_TORCH_CXX_STANDARD})
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${MEZZO_UNITY_BUILD})
  mezzo_enable_warnings(${target})
endforeach()
add_dependencies(mezzo_cuda_parts mezzo_cuda_test_parts mezzo_run_collectives)
