# Run by CPack on the installed files, before it packs them. Afterwards they name no folder of the
# machine that built them.
#
# The programs take every library but glibc from lib/mezzo/programs. The runtime lives in the user's
# process, so it must get LibTorch, libstdc++, OpenMP, MPI and CUDA from there, and brings only
# Highway, in lib/mezzo/runtime.
cmake_minimum_required(VERSION 3.25...4.4)
include("${CMAKE_CURRENT_LIST_DIR}/Licenses.cmake")

set(root "${CPACK_TEMPORARY_DIRECTORY}")
set(bin "${root}/${CPACK_MEZZO_BINDIR}")
set(lib "${root}/${CPACK_MEZZO_LIBDIR}")
set(CMAKE_OBJDUMP "${CPACK_MEZZO_OBJDUMP}")
set(third_party ${CPACK_MEZZO_COMPILED_IN})

find_program(patchelf patchelf NO_CACHE)
if(NOT patchelf)
  message(FATAL_ERROR "Making the archive needs patchelf on the PATH.")
endif()

function(patch file)
  execute_process(COMMAND "${patchelf}" ${ARGN} "${file}" COMMAND_ERROR_IS_FATAL ANY)
endfunction()

# As DT_RPATH, so that an older library in LD_LIBRARY_PATH cannot replace a bundled one, and so that
# the user's program can still say where the rest are. Removing first wipes the old text.
function(set_run_path path)
  foreach(file IN LISTS ARGN)
    patch("${file}" --remove-rpath)
    patch("${file}" --force-rpath --set-rpath "${path}")
  endforeach()
endfunction()

# The arguments after `folder` say whose libraries to copy into it, and which.
function(bundle folder)
  file(GET_RUNTIME_DEPENDENCIES ${ARGN}
    RESOLVED_DEPENDENCIES_VAR libraries CONFLICTING_DEPENDENCIES_PREFIX conflict)
  foreach(name IN LISTS conflict_FILENAMES)
    list(GET conflict_${name} 0 first)
    list(APPEND libraries "${first}")
  endforeach()
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    file(REAL_PATH "${library}" library)
    file(MAKE_DIRECTORY "${folder}")
    file(COPY_FILE "${library}" "${folder}/${name}")
    set_run_path("$ORIGIN" "${folder}/${name}")
    list(APPEND third_party "${library}")
  endforeach()
  set(third_party ${third_party} PARENT_SCOPE)
endfunction()

function(replace_in file pattern replacement)
  file(READ "${file}" text)
  string(REGEX REPLACE "${pattern}" "${replacement}" text "${text}")
  file(WRITE "${file}" "${text}")
endfunction()

file(GLOB programs "${bin}/*")
bundle("${lib}/mezzo/programs" EXECUTABLES ${programs}
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv|util)\\.so")
file(RELATIVE_PATH bin_to_lib "${bin}" "${lib}")
set_run_path("$ORIGIN/${bin_to_lib}/mezzo/programs" ${programs})

if(CPACK_MEZZO_CLANG_RESOURCE_DIR)
  # mezzo-tidy looks here for Clang's own headers, such as <stddef.h>.
  cmake_path(GET CPACK_MEZZO_CLANG_RESOURCE_DIR FILENAME clang_version)
  file(REAL_PATH "${CPACK_MEZZO_CLANG_RESOURCE_DIR}/include" headers)
  file(COPY "${headers}/" DESTINATION "${root}/lib/clang/${clang_version}/include")
endif()

file(GLOB own_libraries "${lib}/libmezzo-*.so")
if(EXISTS "${lib}/libmezzo.so")
  file(REAL_PATH "${lib}/libmezzo.so" runtime)
  list(APPEND own_libraries "${runtime}")
  bundle("${lib}/mezzo/runtime" LIBRARIES "${runtime}"
    PRE_INCLUDE_REGEXES "^libhwy\\." PRE_EXCLUDE_REGEXES ".")
  # It has no symbols, so a linker may leave it out of the program, and then nothing could find it.
  patch("${runtime}" --remove-needed libtorch.so)
  replace_in("${lib}/cmake/mezzo/mezzoRuntime.cmake" " PATHS \"[^\"]*\"" "")
  replace_in("${lib}/pkgconfig/mezzo.pc" "\ntorch_prefix=[^\n]*" "\ntorch_prefix=\${prefix}")
  replace_in("${lib}/pkgconfig/mezzo.pc" "\ncuda_includedir=[^\n]*"
    "\ncuda_includedir=/usr/local/cuda/include")
  replace_in("${lib}/cmake/mezzo/mezzoRuntimeTargets.cmake" "  INTERFACE_LINK_OPTIONS [^\n]*\n" "")
endif()
set_run_path("$ORIGIN:$ORIGIN/mezzo/runtime" ${own_libraries})

copy_licenses("${root}/${CPACK_MEZZO_DOCDIR}/third-party" ${third_party})
