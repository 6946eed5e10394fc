# Fused kernels for GPUs. Without CUDA, the tests still build all that needs no toolkit.
add_library(mezzo_fused_cuda STATIC EXCLUDE_FROM_ALL
  arguments.cpp background.cpp disk_cache.cpp expressions.cpp kernel_table.cpp passes.cpp plan.cpp
  source.cpp space.cpp)
find_package(Threads REQUIRED)
target_include_directories(mezzo_fused_cuda PUBLIC ../.. ../../include)
target_include_directories(mezzo_fused_cuda SYSTEM PRIVATE ${MEZZO_XXHASH_INCLUDE_DIR})
target_link_libraries(mezzo_fused_cuda PRIVATE Threads::Threads)
target_compile_features(mezzo_fused_cuda PUBLIC cxx_std_17)
set_target_properties(mezzo_fused_cuda PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON
  UNITY_BUILD ${MEZZO_UNITY_BUILD}
  UNITY_BUILD_BATCH_SIZE 0)
mezzo_enable_warnings(mezzo_fused_cuda)

if(MEZZO_WITH_CUDA)
  # NVRTC is opened on first use, and not linked. LibTorch has made sure that the toolkit has it.
  target_sources(mezzo_fused_cuda PRIVATE driver.cpp nvrtc_compiler.cpp run.cpp)
  target_link_libraries(mezzo_fused_cuda PRIVATE CUDA::cudart ${CMAKE_DL_LIBS})
  target_link_libraries(mezzo_kernels PRIVATE mezzo_fused_cuda)
else()
  # Only the tests link it, and it is much quicker to compile this way.
  target_compile_options(mezzo_fused_cuda PRIVATE -O0)
endif()
