cmake_minimum_required(VERSION 3.25)
project(mezzo VERSION 0.1.0 LANGUAGES C CXX)

option(MEZZO_BUILD_TOOL "Build mezzo-tidy (needs LLVM and Clang 21)" ON)
option(MEZZO_BUILD_RUNTIME "Build mezzo::runtime (needs LibTorch)" ON)
option(MEZZO_PORTABLE "Install the runtime's sources, and configure CPack (for ./dev package)" OFF)
# mezzo-run and mezzo-audit come with the runtime, but the portable packages build the two apart.
if(NOT DEFINED MEZZO_BUILD_LAUNCHERS)
  set(MEZZO_BUILD_LAUNCHERS ${MEZZO_BUILD_RUNTIME})
endif()
option(MEZZO_BUILD_TESTS "Build the tests of the parts that are on" OFF)
option(MEZZO_UNITY_BUILD "Compile several sources at a time" ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
elseif(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  # LibTorch is optimized in a project that names no build type, so the kernels must be too.
  string(APPEND CMAKE_CXX_FLAGS " ${CMAKE_CXX_FLAGS_RELEASE}")
endif()
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(GNUInstallDirs)
include(cmake/Warnings.cmake)

if(MEZZO_BUILD_TESTS)
  # Collecting garbage among LibTorch's and Clang's headers takes a sixth of GCC's time. This lets
  # each job take 2 GB, so only mezzo's own developers get it.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=2000000>)
endif()

if(MEZZO_BUILD_RUNTIME)
  include(cmake/LibTorch.cmake)
  include(cmake/XxHash.cmake)
  add_subdirectory(kernels)
endif()
if(MEZZO_BUILD_RUNTIME OR MEZZO_BUILD_LAUNCHERS)
  add_subdirectory(runtime)
endif()
if(MEZZO_BUILD_RUNTIME)
  target_include_directories(mezzo_runtime_objects PRIVATE ${PROJECT_SOURCE_DIR})  # for op_table/
endif()
if(MEZZO_BUILD_LAUNCHERS)
  add_subdirectory(runtime/tools/run)
  add_subdirectory(runtime/tools/audit)
endif()

if(MEZZO_BUILD_TOOL)
  include(cmake/Clang.cmake)
  add_subdirectory(matchers)
  add_subdirectory(rewrites)
  add_subdirectory(tool)
endif()

# The tool needs these too, to read the files that it has converted.
install(DIRECTORY runtime/include/mezzo TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/mezzo)
include(cmake/Package.cmake)
if(MEZZO_PORTABLE)
  include(packaging/portable/Contents.cmake)
endif()
add_custom_target(mezzo_installed_targets)
foreach(target mezzo_runtime mezzo-run mezzo-audit mezzo-tidy mezzo-tidy-plugin)
  if(TARGET ${target})
    add_dependencies(mezzo_installed_targets ${target})
  endif()
endforeach()
# For a project that has mezzo as a subdirectory, as with FetchContent.
include(cmake/MezzoEnable.cmake)

if(MEZZO_BUILD_TESTS)
  enable_testing()
  add_subdirectory(test)
endif()

# Most of a source's compile time goes on Clang's or LibTorch's templates, which a batch shares.
foreach(target mezzo_matchers mezzo_rewrites mezzo_tidy mezzo_tool_tests mezzo_runtime_objects
    mezzo_runtime_tests)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES
      UNITY_BUILD ${MEZZO_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 16)
  endif()
endforeach()
