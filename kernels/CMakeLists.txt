add_library(mezzo_kernels STATIC
  cpu/attention_cpu.cpp
  cpu/cpu_backend.cpp
  cpu/fused_access.cpp
  cpu/fused_cpu.cpp
  cpu/fused_long_rows.cpp
  cpu/fused_plan.cpp
  cpu/fused_scalar_loops.cpp
  cpu/fused_simplify.cpp
  cpu/fused_tiling.cpp
  cpu/fused_walker.cpp
  cpu/scalar_backend.cpp)
target_include_directories(mezzo_kernels
  PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_compile_features(mezzo_kernels PUBLIC cxx_std_17)
# With errno to set, sqrt is a branch and a call.
target_compile_options(mezzo_kernels PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:-fno-math-errno>")
# A fused program says where it wants a multiply-add. -O3 would only take longer to compile.
file(GLOB fused_sources cpu/fused_*.cpp)
set_source_files_properties(${fused_sources} PROPERTIES
  COMPILE_OPTIONS "-ffp-contract=off;$<$<CONFIG:Release>:-O2>")
set_target_properties(mezzo_kernels PROPERTIES
  POSITION_INDEPENDENT_CODE ON
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  VISIBILITY_INLINES_HIDDEN ON)
mezzo_enable_warnings(mezzo_kernels)

# The private headers and the settings that they need. The tests use them to reach every variant.
add_library(mezzo_kernels_internal INTERFACE)
target_include_directories(mezzo_kernels_internal INTERFACE "${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(mezzo_kernels PRIVATE mezzo_kernels_internal)

find_package(hwy 1.2 CONFIG QUIET)
if(hwy_FOUND)
  # The one that a package carries may need a newer libgcc_s than the host has.
  include(CheckSourceCompiles)
  set(CMAKE_REQUIRED_LIBRARIES hwy::hwy)
  check_source_compiles(CXX "#include <hwy/targets.h>\nint main() { hwy::SupportedTargets(); }"
    MEZZO_HIGHWAY_LINKS)
endif()
if(hwy_FOUND AND MEZZO_HIGHWAY_LINKS)
  target_sources(mezzo_kernels PRIVATE cpu/fused_highway_loops.cpp cpu/highway_backend.cpp)
  # Attention picks its own targets. Both of its passes must round a score alike.
  target_sources(mezzo_kernels PRIVATE cpu/attention_highway_loops.cpp)
  set_source_files_properties(cpu/attention_highway_loops.cpp PROPERTIES
    COMPILE_OPTIONS "-ffp-contract=off;$<$<CONFIG:Release>:-O2>")
  target_link_libraries(mezzo_kernels_internal INTERFACE hwy::hwy)
  # On x86, SSE2, AVX2 and AVX-512 remain. The others add nothing that the kernels use.
  set(unused_targets "HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR")
  if(hwy_VERSION VERSION_GREATER_EQUAL 1.3)
    string(APPEND unused_targets "|HWY_AVX10_2")
  endif()
  target_compile_definitions(mezzo_kernels_internal
    INTERFACE MEZZO_WITH_HIGHWAY "HWY_DISABLED_TARGETS=(${unused_targets})")
else()
  message(WARNING
    "No Highway 1.2 or later links here, so mezzo's CPU kernels will be plain, slower loops. "
    "GPU kernels are not affected. To use the CPU's vector units, install Highway or set hwy_DIR.")
endif()

if(MEZZO_WITH_CUDA)
  find_package(CUDAToolkit REQUIRED)
  target_sources(mezzo_kernels PRIVATE cuda/cuda_backend.cu)
  target_compile_features(mezzo_kernels PRIVATE cuda_std_17)
  set_target_properties(mezzo_kernels PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
  target_link_libraries(mezzo_kernels PRIVATE CUDA::cudart)
endif()

add_subdirectory(cuda/fused)
