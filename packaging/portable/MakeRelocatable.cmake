# Run by CPack on the installed files, before it packs them. Afterwards they name no folder of the
# machine that built them, and the programs take every library but glibc from lib/mezzo/programs.
cmake_minimum_required(VERSION 3.25...4.4)
include("${CMAKE_CURRENT_LIST_DIR}/Licenses.cmake")

set(root "${CPACK_TEMPORARY_DIRECTORY}")
set(CMAKE_OBJDUMP "${CPACK_MEZZO_OBJDUMP}")
set(third_party ${CPACK_MEZZO_THIRD_PARTY})

# As DT_RPATH, so that an older library in LD_LIBRARY_PATH cannot replace a bundled one. Removing
# first wipes the old text.
function(set_run_path path)
  foreach(file IN LISTS ARGN)
    execute_process(COMMAND patchelf --remove-rpath "${file}" COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND patchelf --force-rpath --set-rpath "${path}" "${file}"
      COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
endfunction()

file(GLOB programs "${root}/bin/*")
file(GET_RUNTIME_DEPENDENCIES EXECUTABLES ${programs}
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv|util)\\.so"
  RESOLVED_DEPENDENCIES_VAR libraries CONFLICTING_DEPENDENCIES_PREFIX conflict)
foreach(name IN LISTS conflict_FILENAMES)
  list(GET conflict_${name} 0 first)
  list(APPEND libraries "${first}")
endforeach()

set(bundled "${root}/lib/mezzo/programs")
file(MAKE_DIRECTORY "${bundled}")
foreach(library IN LISTS libraries)
  cmake_path(GET library FILENAME name)
  file(REAL_PATH "${library}" library)
  file(COPY_FILE "${library}" "${bundled}/${name}")
  set_run_path("$ORIGIN" "${bundled}/${name}")
  list(APPEND third_party "${library}")
endforeach()
set_run_path("$ORIGIN/../lib/mezzo/programs" ${programs})

# Other programs load these, and bring their own C++ library.
file(GLOB loaded "${root}/lib/*.so" "${root}/share/mezzo/sources/third-party/lib/*.so.*")
set_run_path("$ORIGIN" ${loaded})

copy_licenses("${root}/share/doc/mezzo/third-party" ${third_party})
