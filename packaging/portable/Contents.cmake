# What the wheel and the archive hold besides the programs: all that find_package(mezzo) needs to
# build the runtime on a host that has only a compiler.

set(sources ${CMAKE_INSTALL_DATAROOTDIR}/mezzo/sources)
install(FILES CMakeLists.txt LICENSE DESTINATION ${sources})
install(DIRECTORY cmake kernels op_table DESTINATION ${sources})
install(FILES runtime/CMakeLists.txt DESTINATION ${sources}/runtime)
install(DIRECTORY runtime/include runtime/src DESTINATION ${sources}/runtime)
install(FILES ${CMAKE_CURRENT_LIST_DIR}/mezzoRuntime.cmake ${CMAKE_CURRENT_LIST_DIR}/RuntimeCache.cmake
  ${CMAKE_CURRENT_LIST_DIR}/RuntimeSettings.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/mezzo)

# A prefix of its own, so that the user's project cannot find these in place of its own copies.
set(third_party ${sources}/third-party)
include(cmake/XxHash.cmake)
find_package(hwy REQUIRED CONFIG)
find_package(nlohmann_json REQUIRED CONFIG)
get_target_property(hwy_library hwy::hwy LOCATION)
get_target_property(hwy_headers hwy::hwy INTERFACE_INCLUDE_DIRECTORIES)
get_target_property(hwy_definitions hwy::hwy INTERFACE_COMPILE_DEFINITIONS)
find_path(MEZZO_JSON_INCLUDE_DIR nlohmann/json.hpp REQUIRED)
install(FILES ${MEZZO_XXHASH_INCLUDE_DIR}/xxhash.h DESTINATION ${third_party}/include)
install(DIRECTORY ${MEZZO_JSON_INCLUDE_DIR}/nlohmann ${MEZZO_RAPIDJSON_INCLUDE_DIR}/rapidjson
  ${hwy_headers}/hwy DESTINATION ${third_party}/include
  REGEX "/hwy/(contrib|tests)$" EXCLUDE)
install(DIRECTORY ${nlohmann_json_DIR} DESTINATION ${third_party}/share/cmake)
install(FILES ${hwy_library} DESTINATION ${third_party}/lib RENAME libhwy.so.${hwy_VERSION_MAJOR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/hwy-config.cmake.in hwy-config.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/hwy-config.cmake ${hwy_DIR}/hwy-config-version.cmake
  DESTINATION ${third_party}/lib/cmake/hwy)

# mezzo-tidy looks here for Clang's own headers, such as <stddef.h>.
file(REAL_PATH ${LLVM_LIBRARY_DIR}/clang/${LLVM_VERSION_MAJOR}/include clang_headers)
install(DIRECTORY ${clang_headers}/ DESTINATION lib/mezzo/clang/include)

find_package(CLI11 REQUIRED CONFIG)
set(CPACK_MEZZO_THIRD_PARTY ${hwy_library} ${MEZZO_XXHASH_INCLUDE_DIR}/xxhash.h
  ${MEZZO_JSON_INCLUDE_DIR}/nlohmann/json.hpp ${MEZZO_RAPIDJSON_INCLUDE_DIR}/rapidjson/rapidjson.h
  ${CLI11_DIR}/CLI11Config.cmake)
set(CPACK_PACKAGE_FILE_NAME mezzo-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_GENERATOR TGZ)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_STRIP_FILES ON)
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/MakeRelocatable.cmake)
# `cpack -G External` makes the wheel.
set(CPACK_EXTERNAL_ENABLE_STAGING ON)
set(CPACK_EXTERNAL_PACKAGE_SCRIPT ${CMAKE_CURRENT_LIST_DIR}/Wheel.cmake)
set(CPACK_MEZZO_PROCESSOR ${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_MEZZO_OBJDUMP ${CMAKE_OBJDUMP})
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
