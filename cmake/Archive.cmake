# The CPack archive. packaging/MakeRelocatable.cmake turns the installed files into its contents.

add_custom_target(mezzo_installed_targets)
foreach(target mezzo_runtime mezzo-run mezzo-audit mezzo-tidy mezzo-tidy-plugin)
  if(TARGET ${target})
    add_dependencies(mezzo_installed_targets ${target})
  endif()
endforeach()

set(CPACK_PACKAGE_FILE_NAME mezzo-${PROJECT_VERSION})
if(MEZZO_BUILD_RUNTIME)
  string(APPEND CPACK_PACKAGE_FILE_NAME -libtorch${Torch_VERSION_MAJOR}.${Torch_VERSION_MINOR})
  if(MEZZO_WITH_CUDA)
    string(APPEND CPACK_PACKAGE_FILE_NAME -cuda${CUDAToolkit_VERSION_MAJOR})
  else()
    string(APPEND CPACK_PACKAGE_FILE_NAME -cpu)
  endif()
  list(APPEND CPACK_MEZZO_COMPILED_IN
    ${MEZZO_XXHASH_INCLUDE_DIR}/xxhash.h ${nlohmann_json_DIR}/nlohmann_jsonConfig.cmake
    ${MEZZO_RAPIDJSON_INCLUDE_DIR}/rapidjson/rapidjson.h ${CLI11_DIR}/CLI11Config.cmake)
endif()
string(TOLOWER "${CPACK_PACKAGE_FILE_NAME}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}"
  CPACK_PACKAGE_FILE_NAME)
if(MEZZO_BUILD_TOOL)
  set(CPACK_MEZZO_CLANG_RESOURCE_DIR ${LLVM_LIBRARY_DIR}/clang/${LLVM_VERSION_MAJOR})
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/packages)
set(CPACK_PRE_BUILD_SCRIPTS ${PROJECT_SOURCE_DIR}/packaging/MakeRelocatable.cmake)
set(CPACK_MEZZO_BINDIR ${CMAKE_INSTALL_BINDIR})
set(CPACK_MEZZO_LIBDIR ${CMAKE_INSTALL_LIBDIR})
set(CPACK_MEZZO_DOCDIR ${CMAKE_INSTALL_DOCDIR})
set(CPACK_MEZZO_OBJDUMP ${CMAKE_OBJDUMP})
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
