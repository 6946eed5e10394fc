# Free of LibTorch. MPI and NCCL are behind plugins, so that a program on one rank needs neither.
find_package(Threads REQUIRED)

function(mezzo_transport_settings target)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
    UNITY_BUILD ${MEZZO_UNITY_BUILD})
  mezzo_enable_warnings(${target})
endfunction()

# Plugins are found by name, so each release has its own.
set(mpi_plugin mezzo-mpi-${PROJECT_VERSION})
set(nccl_plugin mezzo-nccl-${PROJECT_VERSION})

add_library(mezzo_transport STATIC place.cpp transport.cpp variables.cpp)
target_include_directories(mezzo_transport PUBLIC
  ${PROJECT_SOURCE_DIR}/runtime/src
  ${PROJECT_SOURCE_DIR}/runtime/include
  ${PROJECT_SOURCE_DIR}/kernels/include)
target_compile_features(mezzo_transport PUBLIC cxx_std_17)
target_compile_definitions(mezzo_transport PRIVATE
  MEZZO_MPI_PLUGIN="lib${mpi_plugin}.so" MEZZO_NCCL_PLUGIN="lib${nccl_plugin}.so")
target_link_libraries(mezzo_transport PRIVATE ${CMAKE_DL_LIBS})
# Test programs are not beside the plugins, as libmezzo.so is.
set(is_program "$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>")
set(is_launcher "$<STREQUAL:$<TARGET_PROPERTY:NAME>,mezzo-run>")
target_link_options(mezzo_transport INTERFACE
  "$<$<AND:${is_program},$<NOT:${is_launcher}>>:LINKER:-rpath,${PROJECT_BINARY_DIR}/lib>")
mezzo_transport_settings(mezzo_transport)

add_library(mezzo_transport_common STATIC EXCLUDE_FROM_ALL
  common/faults.cpp common/launcher_link.cpp common/waiting.cpp)
target_link_libraries(mezzo_transport_common PUBLIC mezzo_transport Threads::Threads)
mezzo_transport_settings(mezzo_transport_common)

# Whatever may call connect() depends on this.
add_custom_target(mezzo_transport_plugins)

function(mezzo_add_plugin target name)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE mezzo_transport_common)
  target_link_options(${target} PRIVATE LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
    INSTALL_RPATH_USE_LINK_PATH ON)
  mezzo_transport_settings(${target})
  add_dependencies(mezzo_transport_plugins ${target})
  install(TARGETS ${target} DESTINATION ${CMAKE_INSTALL_LIBDIR})
endfunction()

find_package(MPI 3.0 QUIET COMPONENTS C)
if(MPI_C_FOUND)
  mezzo_add_plugin(mezzo_mpi ${mpi_plugin}
    mpi/attendance.cpp mpi/mpi_library.cpp mpi/mpi_transport.cpp)
  target_link_libraries(mezzo_mpi PRIVATE MPI::MPI_C)
  target_compile_definitions(mezzo_mpi PRIVATE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
  message(STATUS "mezzo: MPI in ${MPI_C_LIBRARIES}")
else()
  message(STATUS "mezzo: no MPI, so jobs on the CPU will have one rank")
endif()

# What NCCL needs around it. It has no CUDA, so it is tested on any machine.
add_library(mezzo_rendezvous STATIC EXCLUDE_FROM_ALL
  nccl/job_store.cpp nccl/meeting_point.cpp nccl/watchdog.cpp)
target_link_libraries(mezzo_rendezvous PUBLIC mezzo_transport_common PRIVATE torch)
target_compile_features(mezzo_rendezvous PRIVATE cxx_std_${MEZZO_TORCH_CXX_STANDARD})
target_link_options(mezzo_rendezvous INTERFACE ${MEZZO_TORCH_LINK_OPTIONS})
mezzo_transport_settings(mezzo_rendezvous)

if(MEZZO_WITH_CUDA)
  # A process has room for one NCCL, so the one that pip's torch brings comes first.
  set(pip_nccl ${TORCH_INSTALL_PREFIX}/../nvidia/nccl)
  find_path(MEZZO_NCCL_INCLUDE_DIR nccl.h PATHS ${pip_nccl}/include NO_DEFAULT_PATH)
  find_library(MEZZO_NCCL_LIBRARY libnccl.so.2 PATHS ${pip_nccl}/lib NO_DEFAULT_PATH)
  find_path(MEZZO_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(MEZZO_NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(MEZZO_NCCL_INCLUDE_DIR AND MEZZO_NCCL_LIBRARY)
    mezzo_add_plugin(mezzo_nccl ${nccl_plugin} nccl/nccl_transport.cu)
    # It needs CUDA's headers, but has no device code.
    set_source_files_properties(nccl/nccl_transport.cu PROPERTIES LANGUAGE CXX)
    target_include_directories(mezzo_nccl SYSTEM PRIVATE ${MEZZO_NCCL_INCLUDE_DIR})
    target_link_libraries(mezzo_nccl PRIVATE mezzo_rendezvous ${MEZZO_NCCL_LIBRARY} CUDA::cudart)
    message(STATUS "mezzo: NCCL in ${MEZZO_NCCL_LIBRARY}")
  else()
    message(STATUS "mezzo: no NCCL, so jobs on GPUs will have one rank")
  endif()
endif()
