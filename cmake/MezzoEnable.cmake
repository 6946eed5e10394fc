# mezzo_enable(<target>...) builds programs from converted copies of their sources, and links the
# runtime. See docs/build-systems.md.

if(CMAKE_VERSION VERSION_LESS 3.25)
  function(mezzo_enable)
    message(FATAL_ERROR "mezzo_enable needs CMake 3.25 or later, but this is ${CMAKE_VERSION}.")
  endfunction()
  return()
endif()
cmake_policy(VERSION 3.25)

include("${CMAKE_CURRENT_LIST_DIR}/MezzoEnableGraph.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/MezzoEnableRules.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/MezzoEnableSources.cmake")

function(mezzo_enable)
  if(ARGC EQUAL 0)
    message(FATAL_ERROR "mezzo_enable needs the name of a program, as in mezzo_enable(train).")
  endif()
  _mezzo_require_tools()
  get_property(is_scheduled GLOBAL PROPERTY _MEZZO_ENABLED SET)
  if(NOT is_scheduled)
    # Sources and libraries may still be added, from any directory.
    cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL _mezzo_convert_enabled)
  endif()
  foreach(name IN LISTS ARGV)
    _mezzo_program_named(program "${name}")
    _mezzo_warn_of_shadowed_torch(${program})
    set_property(GLOBAL APPEND PROPERTY _MEZZO_ENABLED ${program})
  endforeach()
endfunction()

function(_mezzo_require_tools)
  if(NOT TARGET mezzo::tidy)
    message(FATAL_ERROR "mezzo_enable needs mezzo-tidy, but this mezzo was built without it. Build "
      "mezzo with MEZZO_BUILD_TOOL=ON, or run mezzo-tidy --fix on another machine and link "
      "mezzo::runtime.")
  elseif(NOT TARGET mezzo::runtime)
    message(FATAL_ERROR "mezzo_enable needs mezzo's runtime, but this mezzo was built without it. "
      "Build mezzo with MEZZO_BUILD_RUNTIME=ON.")
  elseif(NOT CMAKE_GENERATOR MATCHES "Ninja|Unix Makefiles")
    message(FATAL_ERROR "mezzo_enable works with Ninja and Make, but not with ${CMAKE_GENERATOR}.")
  endif()
endfunction()

# The errors that follow from two LibTorches seem to be about the project's code.
function(_mezzo_warn_of_shadowed_torch program)
  cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH programs)
  cmake_path(GET programs PARENT_PATH prefix)
  set(api include/torch/csrc/api/include)
  get_target_property(has_plain_folders ${program} NO_SYSTEM_FROM_IMPORTED)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang" OR has_plain_folders OR NOT TARGET torch
      OR NOT EXISTS "${prefix}/conda-meta" OR NOT EXISTS "${prefix}/${api}")
    return()
  endif()
  _mezzo_properties(folders torch INTERFACE_INCLUDE_DIRECTORIES)
  file(REAL_PATH "${prefix}/${api}" own)
  foreach(folder IN LISTS folders)
    if(EXISTS "${folder}")
      file(REAL_PATH "${folder}" used)
      if(used STREQUAL own)
        return()
      endif()
    endif()
  endforeach()
  message(WARNING "mezzo_enable: conda's Clang searches ${prefix}/include before any -isystem "
    "folder, so ${program} will mix the LibTorch there with the one in ${Torch_DIR}. Configure "
    "with -DCMAKE_NO_SYSTEM_FROM_IMPORTED=ON, or use another compiler.")
endfunction()

function(_mezzo_program_named out name)
  if(NOT TARGET "${name}")
    message(FATAL_ERROR "mezzo_enable: there is no target '${name}'. Call it after add_executable.")
  endif()
  get_target_property(is_imported ${name} IMPORTED)
  get_target_property(type ${name} TYPE)
  if(is_imported)
    message(FATAL_ERROR "mezzo_enable: '${name}' is imported, so it has no sources to convert.")
  elseif(NOT type MATCHES "EXECUTABLE|SHARED|MODULE")
    message(FATAL_ERROR "mezzo_enable: '${name}' is not a program or a shared library. Name the "
      "programs that link it; their libraries are converted with them.")
  endif()
  get_target_property(${out} ${name} NAME)
  return(PROPAGATE ${out})
endfunction()

# The libraries of an enabled program may be in directories that cannot see an imported target.
function(_mezzo_share_imported_targets)
  get_directory_property(imported_here IMPORTED_TARGETS)
  foreach(target mezzo::runtime mezzo::tidy)
    if(target IN_LIST imported_here)
      set_target_properties(${target} PROPERTIES IMPORTED_GLOBAL TRUE)
    endif()
  endforeach()
endfunction()

if(TARGET mezzo::tidy AND TARGET mezzo::runtime)
  _mezzo_share_imported_targets()
  _mezzo_watch_directories()
endif()
