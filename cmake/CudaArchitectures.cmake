# LibTorch builds for TORCH_CUDA_ARCH_LIST, or else for the GPUs that it finds. With neither it falls
# back on a list that starts with cards that CUDA 13 has dropped, so mezzo's own takes its place.

if(NOT TORCH_CUDA_ARCH_LIST AND NOT DEFINED ENV{TORCH_CUDA_ARCH_LIST} AND NOT CUDA_GPU_DETECT_OUTPUT)
  string(REGEX REPLACE " -gencode[ =][^ ]+" "" CMAKE_CUDA_FLAGS " ${CMAKE_CUDA_FLAGS}")
  # Machine code serves later cards of its own major version. Any other compiles the PTX of 9.0 when
  # the program starts, which needs a driver as new as the toolkit.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
  endif()
  message(STATUS "mezzo: no GPU is present, so building for ${CMAKE_CUDA_ARCHITECTURES}")
endif()
