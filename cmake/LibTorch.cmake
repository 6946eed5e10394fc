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
  message(FATAL_ERROR "The runtime needs LibTorch 2.3 or later. Add its folder to "
    "CMAKE_PREFIX_PATH, or pip install torch, or set MEZZO_BUILD_RUNTIME=OFF.")
endif()
if(Torch_VERSION VERSION_LESS 2.3)
  message(FATAL_ERROR "The runtime needs LibTorch 2.3 or later, but ${Torch_DIR} is ${Torch_VERSION}.")
endif()

include(${CMAKE_CURRENT_LIST_DIR}/MezzoAbi.cmake)
_mezzo_torch_abi(MEZZO_TORCH_ABI)
_mezzo_check_abi_at_end(${CMAKE_SOURCE_DIR})
# The parts that are free of LibTorch pass strings to those that are not.
if(MEZZO_TORCH_ABI STREQUAL "old")
  set(MEZZO_ABI_DEFINITION _GLIBCXX_USE_CXX11_ABI=0)
  add_compile_definitions(${MEZZO_ABI_DEFINITION})
endif()
# From version 18 on, Clang has another symbol for const_data_ptr than these LibTorches.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 18
    AND Torch_VERSION VERSION_LESS 2.12)
  set(MEZZO_ABI_OPTION $<$<COMPILE_LANGUAGE:CXX>:-fclang-abi-compat=17>)
  add_compile_options(${MEZZO_ABI_OPTION})
endif()

# LibTorch 2.14 states its standard in the first property, and 2.16 in the second.
get_target_property(MEZZO_TORCH_CXX_STANDARD torch CXX_STANDARD)
get_target_property(torch_features torch INTERFACE_COMPILE_FEATURES)
if(torch_features MATCHES "cxx_std_([0-9]+)")
  set(MEZZO_TORCH_CXX_STANDARD ${CMAKE_MATCH_1})
elseif(NOT MEZZO_TORCH_CXX_STANDARD)
  set(MEZZO_TORCH_CXX_STANDARD 17)
endif()

include(${CMAKE_CURRENT_LIST_DIR}/MezzoTorchLinking.cmake)
_mezzo_torch_link_options(MEZZO_TORCH_LINK_OPTIONS)
_mezzo_wrap_link_options(MEZZO_WRAP_LINK_OPTIONS)
_mezzo_pass_on_torch_standard(${MEZZO_TORCH_CXX_STANDARD})

if(TARGET torch_cuda)
  set(MEZZO_WITH_CUDA ON)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
  include(${CMAKE_CURRENT_LIST_DIR}/CudaArchitectures.cmake)
else()
  set(MEZZO_WITH_CUDA OFF)
endif()
message(STATUS "mezzo: LibTorch ${Torch_VERSION} in ${TORCH_INSTALL_PREFIX}, CUDA ${MEZZO_WITH_CUDA}")
