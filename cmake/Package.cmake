# What find_package(mezzo) reads.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mezzo)
configure_package_config_file(${PROJECT_SOURCE_DIR}/cmake/mezzoConfig.cmake.in
  ${PROJECT_BINARY_DIR}/mezzoConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/mezzoConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(TARGETS mezzo_runtime EXPORT mezzoTargets)
install(EXPORT mezzoTargets NAMESPACE mezzo:: DESTINATION ${package_dir})
install(FILES ${PROJECT_BINARY_DIR}/mezzoConfig.cmake ${PROJECT_BINARY_DIR}/mezzoConfigVersion.cmake
  DESTINATION ${package_dir})
# Lets a project use the build folder as it would an installation.
export(EXPORT mezzoTargets NAMESPACE mezzo:: FILE ${PROJECT_BINARY_DIR}/mezzoTargets.cmake)
