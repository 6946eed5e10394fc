# Stops at configure time if a target would be compiled for another C++ ABI than LibTorch's. The
# linker would only say "undefined reference", or the program would crash.
include_guard(GLOBAL)
cmake_policy(VERSION 3.25)

set_property(GLOBAL PROPERTY MEZZO_ABI_cxx11 "libstdc++ with _GLIBCXX_USE_CXX11_ABI=1")
set_property(GLOBAL PROPERTY MEZZO_ABI_old "libstdc++ with _GLIBCXX_USE_CXX11_ABI=0")
set_property(GLOBAL PROPERTY MEZZO_ABI_debug "libstdc++ with _GLIBCXX_DEBUG")
set_property(GLOBAL PROPERTY MEZZO_ABI_llvm "libc++ (-stdlib=libc++)")

# LibTorch's CMake files do not state its ABI, but the names of its symbols do. Empty if unknown.
function(_mezzo_torch_abi out)
  set(${out} "" PARENT_SCOPE)
  if(NOT TARGET c10)
    return()
  endif()
  get_target_property(library c10 LOCATION)
  set(kinds cxx11 llvm old)
  # Only its own functions count: a wheel has parts of libstdc++ for both ABIs linked in.
  set(spellings_of_string NSt7__cxx1112basic_string NSt3__112basic_string ERKSs)
  foreach(kind spelling IN ZIP_LISTS kinds spellings_of_string)
    file(STRINGS "${library}" found REGEX "^_ZN3c10.*${spelling}" LIMIT_COUNT 1)
    if(found)
      set(${out} ${kind} PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# Asks the compiler, since its default differs between systems. Empty if it cannot tell.
function(_mezzo_compiler_abi out flags)
  string(MD5 key "${CMAKE_CXX_COMPILER} ${flags}")
  if(NOT DEFINED MEZZO_ABI_OF_${key})
    set(CMAKE_CXX_FLAGS "${flags}")
    set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
    try_compile(compiled SOURCE_FROM_CONTENT abi.cpp [[
      #include <cstddef>
      #if defined(_LIBCPP_VERSION)
      #error mezzo-abi-llvm
      #elif defined(_GLIBCXX_DEBUG)
      #error mezzo-abi-debug
      #elif _GLIBCXX_USE_CXX11_ABI
      #error mezzo-abi-cxx11
      #elif defined(__GLIBCXX__)
      #error mezzo-abi-old
      #endif
      ]] NO_CACHE OUTPUT_VARIABLE output)
    string(REGEX MATCH "mezzo-abi-([a-z0-9]+)" found "${output}")
    set(MEZZO_ABI_OF_${key} "${CMAKE_MATCH_1}" CACHE INTERNAL "")
  endif()
  set(${out} "${MEZZO_ABI_OF_${key}}" PARENT_SCOPE)
endfunction()

# The flags that bear on the ABI among a target's own (`side` is empty) or those that it passes on
# (`side` is INTERFACE_). Generator expressions have no value yet, and are left out.
function(_mezzo_abi_flags out target side)
  get_property(known GLOBAL PROPERTY MEZZO_ABI_${side}FLAGS_${target} SET)
  if(NOT known)
    set_property(GLOBAL PROPERTY MEZZO_ABI_${side}FLAGS_${target} "")  # Libraries may form a cycle.
    foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS LINK_LIBRARIES)
      get_property(value TARGET ${target} PROPERTY ${side}${property})
      string(GENEX_STRIP "${value}" ${property})
    endforeach()
    list(TRANSFORM COMPILE_DEFINITIONS REPLACE "^(-D)?(.+)" "-D\\2")
    set(flags ${COMPILE_DEFINITIONS} ${COMPILE_OPTIONS})
    list(FILTER flags INCLUDE REGEX "^-[DU]_GLIBCXX_|^-stdlib=")
    foreach(library IN LISTS LINK_LIBRARIES)
      if(TARGET "${library}")
        _mezzo_abi_flags(passed_on ${library} INTERFACE_)
        list(APPEND flags ${passed_on})
      endif()
    endforeach()
    list(REMOVE_DUPLICATES flags)
    set_property(GLOBAL PROPERTY MEZZO_ABI_${side}FLAGS_${target} "${flags}")
  endif()
  get_property(flags GLOBAL PROPERTY MEZZO_ABI_${side}FLAGS_${target})
  set(${out} "${flags}" PARENT_SCOPE)
endfunction()

function(_mezzo_check_abi_in directory expected)
  string(TOUPPER "${CMAKE_BUILD_TYPE}" config)
  get_directory_property(common DIRECTORY "${directory}" DEFINITION CMAKE_CXX_FLAGS)
  get_directory_property(of_config DIRECTORY "${directory}" DEFINITION CMAKE_CXX_FLAGS_${config})
  get_directory_property(definitions DIRECTORY "${directory}" COMPILE_DEFINITIONS)
  string(GENEX_STRIP "${definitions}" definitions)
  list(FILTER definitions INCLUDE REGEX "^_GLIBCXX_")
  list(TRANSFORM definitions PREPEND -D)

  get_directory_property(targets DIRECTORY "${directory}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_property(libraries TARGET ${target} PROPERTY LINK_LIBRARIES)
    if(NOT libraries MATCHES "(^|;)(torch|mezzo::runtime)(;|$)")
      continue()
    endif()
    _mezzo_abi_flags(own ${target} "")
    string(JOIN " " flags "${common}" "${of_config}" ${definitions} ${own})
    _mezzo_compiler_abi(actual "${flags}")
    if(actual AND NOT actual STREQUAL expected)
      get_property(actual GLOBAL PROPERTY MEZZO_ABI_${actual})
      get_property(wanted GLOBAL PROPERTY MEZZO_ABI_${expected})
      message(FATAL_ERROR "mezzo: '${target}' would be compiled for another C++ ABI than LibTorch, "
        "so the two could not pass strings and containers to each other.\n"
        "  '${target}' uses ${actual}\n  LibTorch uses ${wanted}\n"
        "Change the flags of '${target}' or of the project (CMAKE_CXX_FLAGS) to match LibTorch.")
    endif()
  endforeach()

  get_directory_property(children DIRECTORY "${directory}" SUBDIRECTORIES)
  foreach(child IN LISTS children)
    _mezzo_check_abi_in("${child}" ${expected})
  endforeach()
endfunction()

# Checks the targets in `directory` and below once it has ended, since flags are often set late.
function(_mezzo_check_abi_at_end directory)
  _mezzo_torch_abi(expected)
  if(expected)
    cmake_language(EVAL CODE "cmake_language(DEFER DIRECTORY [[${directory}]]
      CALL _mezzo_check_abi_in [[${directory}]] ${expected})")
  endif()
endfunction()
