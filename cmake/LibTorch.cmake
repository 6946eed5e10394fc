# Finds LibTorch, and sets MEZZO_WITH_CUDA and the MEZZO_TORCH_ variables to suit it.

find_package(Torch CONFIG QUIET)
if(NOT Torch_FOUND)
  # Ask where the package is without importing it, which takes seconds.
  find_package(Python3 COMPONENTS Interpreter QUIET)
  if(Python3_FOUND)
    execute_process(
      COMMAND ${Python3_EXECUTABLE} -c
        "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
      OUTPUT_VARIABLE pip_torch OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    find_package(Torch CONFIG QUIET PATHS ${pip_torch})
  endif()
endif()
if(NOT Torch_FOUND)
  message(FATAL_ERROR "The runtime needs LibTorch 2.10 or later. Add its folder to "
    "CMAKE_PREFIX_PATH, or pip install torch, or set MEZZO_BUILD_RUNTIME=OFF.")
endif()
if(Torch_VERSION VERSION_LESS 2.10)
  message(FATAL_ERROR "The runtime needs LibTorch 2.10 or later, but ${Torch_DIR} is ${Torch_VERSION}.")
endif()

get_target_property(MEZZO_TORCH_CXX_STANDARD torch CXX_STANDARD)
if(NOT MEZZO_TORCH_CXX_STANDARD)
  set(MEZZO_TORCH_CXX_STANDARD 17)
endif()

# pip's torch brings its own NCCL and cuDNN. Unless it is told, the linker checks a program against
# the CUDA toolkit's older ones, and fails.
file(GLOB MEZZO_TORCH_LINK_OPTIONS LIST_DIRECTORIES true ${TORCH_INSTALL_PREFIX}/../nvidia/*/lib)
list(TRANSFORM MEZZO_TORCH_LINK_OPTIONS PREPEND "LINKER:-rpath-link,")

if(TARGET torch_cuda)
  set(MEZZO_WITH_CUDA ON)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
else()
  set(MEZZO_WITH_CUDA OFF)
endif()
message(STATUS "mezzo: LibTorch ${Torch_VERSION} in ${TORCH_INSTALL_PREFIX}, CUDA ${MEZZO_WITH_CUDA}")
