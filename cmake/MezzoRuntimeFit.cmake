# Whether a runtime that is already built suits the project's LibTorch and compiler.
include_guard(GLOBAL)
cmake_policy(VERSION 3.25)
include("${CMAKE_CURRENT_LIST_DIR}/MezzoAbi.cmake")

# Torch_VERSION is out of reach if LibTorch was found inside a function.
function(_mezzo_torch_version out)
  set(PACKAGE_VERSION "${Torch_VERSION}")
  if(NOT PACKAGE_VERSION)
    include("${Torch_DIR}/TorchConfigVersion.cmake" OPTIONAL)
  endif()
  set(${out} "${PACKAGE_VERSION}" PARENT_SCOPE)
endfunction()

# Says why the project's LibTorch cannot run a runtime that was built with these, or else nothing.
function(_mezzo_torch_misfit out built_version built_abi built_with_cuda)
  _mezzo_torch_version(version)
  _mezzo_torch_abi(abi)
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" series "${version}")
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" built_series "${built_version}")
  if(series AND NOT series STREQUAL built_series)
    string(CONCAT problem "mezzo's runtime was built for LibTorch ${built_version}, but this project "
      "uses LibTorch ${version}. Minor versions of LibTorch are not binary compatible.")
  elseif(abi AND built_abi AND NOT abi STREQUAL built_abi)
    get_property(built_abi GLOBAL PROPERTY MEZZO_ABI_${built_abi})
    get_property(abi GLOBAL PROPERTY MEZZO_ABI_${abi})
    string(CONCAT problem "mezzo's runtime and this project's LibTorch have different C++ ABIs. "
      "The runtime uses ${built_abi}, and LibTorch uses ${abi}.")
  elseif(built_with_cuda AND NOT TARGET torch_cuda)
    set(problem "mezzo's runtime was built for a LibTorch with CUDA, but this project's has none.")
  else()
    set(${out} "" PARENT_SCOPE)
    return()
  endif()
  string(CONCAT problem "${problem}\n  LibTorch: ${Torch_DIR}\n"
    "Set Torch_DIR to a matching LibTorch, or build mezzo against this one. mezzo's wheel does that "
    "by itself: see docs/installing.md in mezzo's source.")
  set(${out} "${problem}" PARENT_SCOPE)
endfunction()

function(_mezzo_libstdcxx_versions out library)
  file(STRINGS "${library}" versions REGEX "^(GLIBCXX|CXXABI)_[0-9.]+$")
  set(${out} ${versions} PARENT_SCOPE)
endfunction()

# Only a warning, since the project may tell the linker of a newer library.
function(_mezzo_warn_of_old_libstdcxx built_compiler)
  get_target_property(runtime mezzo::runtime LOCATION)
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -print-file-name=libstdc++.so.6
    OUTPUT_VARIABLE library OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(NOT EXISTS "${runtime}" OR NOT EXISTS "${library}")
    return()
  endif()
  _mezzo_libstdcxx_versions(missing "${runtime}")
  _mezzo_libstdcxx_versions(present "${library}")
  list(REMOVE_ITEM missing "" ${present})
  if(missing AND present)
    list(JOIN missing ", " missing)
    message(WARNING "mezzo: this compiler's C++ library is older than mezzo's runtime needs, so "
      "linking will fail. It lacks ${missing}.\n"
      "  This project uses ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, with ${library}\n"
      "  The runtime was built with ${built_compiler}\n"
      "Use a compiler as new as that, or build mezzo with this one.")
  endif()
endfunction()
