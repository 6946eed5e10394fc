# Writes mezzo.pc, for an installation and for the build folder. LibTorch has no such file, so this
# one holds its flags too.

function(mezzo_torch_flags cflags_out libs_out)
  set(cflags "-isystem\${torch_prefix}/include/torch/csrc/api/include")
  # Naming /usr/include would put it ahead of the C++ library's headers.
  if(NOT TORCH_INSTALL_PREFIX STREQUAL "/usr")
    list(APPEND cflags "-isystem\${torch_prefix}/include")
  endif()
  # Compilers default to C++17, and the flag would override a project's later standard.
  if(MEZZO_TORCH_CXX_STANDARD GREATER 17)
    list(APPEND cflags -std=gnu++${MEZZO_TORCH_CXX_STANDARD})
  endif()
  get_target_property(definitions torch_cpu INTERFACE_COMPILE_DEFINITIONS)
  foreach(definition IN LISTS definitions MEZZO_ABI_DEFINITION)
    if(definition)
      list(APPEND cflags -D${definition})
    endif()
  endforeach()

  set(libraries -ltorch -ltorch_cpu -lc10)
  if(MEZZO_WITH_CUDA)
    list(APPEND libraries -ltorch_cuda -lc10_cuda)
    list(APPEND cflags "-isystem\${cuda_includedir}" "-isystem\${cuda_includedir}/cccl")
  endif()
  # These register their operators as they load, so they are needed even if no symbol is.
  set(libs "-L\${torch_prefix}/lib" "-Wl,-rpath,\${torch_prefix}/lib"
    ${MEZZO_TORCH_LINK_OPTIONS} ${MEZZO_WRAP_LINK_OPTIONS}
    -Wl,--push-state,--no-as-needed ${libraries} -Wl,--pop-state)
  list(TRANSFORM libs REPLACE "^LINKER:" "-Wl,")
  string(REPLACE "${TORCH_INSTALL_PREFIX}/" "\${torch_prefix}/" libs "${libs}")

  list(JOIN cflags " " cflags)
  list(JOIN libs " " libs)
  set(${cflags_out} "${cflags}" PARENT_SCOPE)
  set(${libs_out} "${libs}" PARENT_SCOPE)
endfunction()

function(mezzo_write_pc file pc_prefix pc_includedir pc_libdir)
  mezzo_torch_flags(pc_torch_cflags pc_torch_libs)
  string(REPLACE " " "\\ " pc_torch_prefix "${TORCH_INSTALL_PREFIX}")
  string(REPLACE " " "\\ " pc_includedir "${pc_includedir}")
  if(MEZZO_WITH_CUDA)
    list(GET CUDAToolkit_INCLUDE_DIRS 0 folder)
    set(pc_cuda_variable "cuda_includedir=${folder}\n")
  endif()
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/mezzo.pc.in ${file} @ONLY)
endfunction()

mezzo_write_pc(${PROJECT_BINARY_DIR}/lib/pkgconfig/mezzo.pc
  "\${pcfiledir}/../.." "${PROJECT_SOURCE_DIR}/runtime/include" "\${prefix}/lib")

block()
  set(prefix "${CMAKE_INSTALL_PREFIX}")
  cmake_path(RELATIVE_PATH prefix BASE_DIRECTORY "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig")
  set(includedir "\${prefix}")
  set(libdir "\${prefix}")
  cmake_path(APPEND includedir "${CMAKE_INSTALL_INCLUDEDIR}")
  cmake_path(APPEND libdir "${CMAKE_INSTALL_LIBDIR}")
  set(file ${PROJECT_BINARY_DIR}/to-install/mezzo.pc)
  mezzo_write_pc(${file} "\${pcfiledir}/${prefix}" "${includedir}" "${libdir}")
  install(FILES ${file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endblock()
