# Finds LLVM and Clang 21. The tool's three folders compile against mezzo_clang. Only programs link
# mezzo_clang_libraries: the plugin takes them from the clang-tidy that loads it.

find_package(LLVM 21.1 CONFIG QUIET)
if(LLVM_FOUND)
  find_package(Clang CONFIG QUIET HINTS ${LLVM_CMAKE_DIR}/../clang)
endif()
find_path(MEZZO_CLANG_TIDY_INCLUDE_DIR clang-tidy/ClangTidy.h HINTS ${CLANG_INCLUDE_DIRS})
if(NOT TARGET clangTidy OR NOT MEZZO_CLANG_TIDY_INCLUDE_DIR)
  message(FATAL_ERROR "mezzo-tidy needs LLVM and Clang 21 with clang-tidy's headers and libraries "
    "(conda-forge: clangdev=21). Add their prefix to CMAKE_PREFIX_PATH, or set MEZZO_BUILD_TOOL=OFF.")
endif()

# The tool links LLVM, so LibTorch's C++ ABI is nothing to it.
foreach(kind DEFINITION OPTION)
  get_directory_property(flags COMPILE_${kind}S)
  list(REMOVE_ITEM flags ${MEZZO_ABI_${kind}})
  set_directory_properties(PROPERTIES COMPILE_${kind}S "${flags}")
endforeach()

add_library(mezzo_clang INTERFACE)
target_include_directories(mezzo_clang INTERFACE ${PROJECT_SOURCE_DIR})
target_include_directories(mezzo_clang SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${CLANG_INCLUDE_DIRS} ${MEZZO_CLANG_TIDY_INCLUDE_DIR})
target_compile_features(mezzo_clang INTERFACE cxx_std_17)
# In LLVM's style a constructor's parameter has the name of its member.
target_compile_options(mezzo_clang INTERFACE -Wno-shadow)
if(NOT LLVM_ENABLE_RTTI)
  target_compile_options(mezzo_clang INTERFACE -fno-rtti)
endif()
set_target_properties(mezzo_clang PROPERTIES INTERFACE_POSITION_INDEPENDENT_CODE ON)

find_package(Threads REQUIRED)
add_library(mezzo_clang_libraries INTERFACE)
target_link_libraries(mezzo_clang_libraries INTERFACE clangTidy Threads::Threads)
if(CLANG_LINK_CLANG_DYLIB)
  target_link_libraries(mezzo_clang_libraries INTERFACE clang-cpp LLVM)
else()
  target_link_libraries(mezzo_clang_libraries INTERFACE
    clangDependencyScanning clangFormat clangIndex clangTooling clangToolingInclusionsStdlib)
endif()
