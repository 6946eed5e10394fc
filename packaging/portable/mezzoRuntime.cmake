# Takes the place of cmake/mezzoRuntime.cmake.in in a package that has the runtime's sources. It puts
# a runtime that suits the project into its build folder, and then reads that runtime's own file.

if(CMAKE_VERSION VERSION_LESS 3.25)
  string(CONCAT mezzo_NOT_FOUND_MESSAGE "mezzo needs CMake 3.25 or later, but this is "
    "${CMAKE_VERSION}. `pip install cmake` gives a newer one.")
  return()
endif()
cmake_policy(VERSION 3.25)
get_filename_component(_mezzo_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

# The project's own LibTorch comes first. Failing that, take the one that pip has put beside mezzo.
if(NOT TARGET torch)
  file(GLOB _mezzo_pip_torch "${_mezzo_prefix}/lib*/python3*/*-packages/torch")
  find_package(Torch CONFIG QUIET HINTS ${_mezzo_pip_torch})
endif()
if(NOT TARGET torch)
  string(CONCAT mezzo_NOT_FOUND_MESSAGE "mezzo's runtime needs LibTorch, and CMake found none. Add "
    "its folder to CMAKE_PREFIX_PATH, or pip install torch.")
  return()
endif()

# With a copy of its own, a project runs and builds after the cache has been cleared.
set(mezzo_RUNTIME_DIR "${CMAKE_BINARY_DIR}/mezzo-runtime")
set(mezzo_NOT_FOUND_MESSAGE "")
# Folders of one project may have different flags, but its programs share one runtime.
get_property(_mezzo_provided GLOBAL PROPERTY _MEZZO_RUNTIME_PROVIDED)
if(NOT _mezzo_provided)
  include("${CMAKE_CURRENT_LIST_DIR}/RuntimeCache.cmake")
  _mezzo_provide_runtime(mezzo_NOT_FOUND_MESSAGE "${_mezzo_prefix}" "${mezzo_RUNTIME_DIR}")
  if(mezzo_NOT_FOUND_MESSAGE)
    return()
  endif()
endif()

include("${mezzo_RUNTIME_DIR}/lib/cmake/mezzo/mezzoRuntime.cmake")
if(mezzo_runtime_FOUND AND NOT _mezzo_provided)
  set_property(GLOBAL PROPERTY _MEZZO_RUNTIME_PROVIDED TRUE)
  message(STATUS "mezzo: the runtime is built for ${mezzo_RUNTIME_DESCRIPTION}")
endif()
