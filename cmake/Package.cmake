# What find_package(mezzo) reads. The build folder gets the same files, so a project can use it as it
# would an installation.

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/mezzo)

function(mezzo_export target name)
  install(TARGETS ${target} EXPORT ${name})
  install(EXPORT ${name} NAMESPACE mezzo:: DESTINATION ${package_dir})
  export(EXPORT ${name} NAMESPACE mezzo:: FILE ${PROJECT_BINARY_DIR}/${name}.cmake)
endfunction()

configure_package_config_file(${CMAKE_CURRENT_LIST_DIR}/mezzoConfig.cmake.in
  ${PROJECT_BINARY_DIR}/mezzoConfig.cmake INSTALL_DESTINATION ${package_dir})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/mezzoConfigVersion.cmake
  COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/mezzoConfig.cmake ${PROJECT_BINARY_DIR}/mezzoConfigVersion.cmake
  DESTINATION ${package_dir})

# Modules named Mezzo*.cmake run in the user's project.
file(GLOB modules CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/Mezzo*.cmake)
install(FILES ${modules} DESTINATION ${package_dir})
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${PROJECT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()

if(MEZZO_BUILD_RUNTIME)
  mezzo_export(mezzo_runtime mezzoRuntimeTargets)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/mezzoRuntime.cmake.in mezzoRuntime.cmake @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/mezzoRuntime.cmake DESTINATION ${package_dir})
  include(${CMAKE_CURRENT_LIST_DIR}/PkgConfig.cmake)
else()
  file(REMOVE ${PROJECT_BINARY_DIR}/mezzoRuntime.cmake ${PROJECT_BINARY_DIR}/lib/pkgconfig/mezzo.pc)
endif()

if(MEZZO_BUILD_TOOL)
  if(NOT TARGET mezzo::tidy)
    add_executable(mezzo::tidy ALIAS mezzo-tidy)
  endif()
  set_target_properties(mezzo-tidy PROPERTIES EXPORT_NAME tidy)
  mezzo_export(mezzo-tidy mezzoTidyTargets)
else()
  file(REMOVE ${PROJECT_BINARY_DIR}/mezzoTidyTargets.cmake)
endif()
