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
if(NOT MEZZO_BUILD_RUNTIME)
  return()
endif()

add_library(mezzo_transport_common STATIC EXCLUDE_FROM_ALL
  common/faults.cpp common/launcher_link.cpp common/waiting.cpp common/meeting_point.cpp)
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
    mpi/monitored_barrier.cpp mpi/mpi_library.cpp mpi/mpi_transport.cpp)
  target_link_libraries(mezzo_mpi PRIVATE MPI::MPI_C)
  target_compile_definitions(mezzo_mpi PRIVATE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
  message(STATUS "mezzo: MPI in ${MPI_C_LIBRARIES}")
else()
  message(STATUS "mezzo: no MPI, so jobs on the CPU will have one rank")
endif()

# All of the NCCL plugin but the process group itself. It has no CUDA, so it is tested on any machine.
add_library(mezzo_group_transport STATIC EXCLUDE_FROM_ALL
  nccl/group_transport.cpp nccl/job_store.cpp nccl/store_rounds.cpp)
target_link_libraries(mezzo_group_transport PUBLIC mezzo_transport_common torch)
target_compile_features(mezzo_group_transport PUBLIC cxx_std_${MEZZO_TORCH_CXX_STANDARD})
target_link_options(mezzo_group_transport INTERFACE ${MEZZO_TORCH_LINK_OPTIONS})
mezzo_transport_settings(mezzo_group_transport)

if(MEZZO_WITH_CUDA)
  get_target_property(torch_definitions torch_cuda INTERFACE_COMPILE_DEFINITIONS)
  # LibTorch links NCCL itself, but its headers include NCCL's. The one of pip's torch comes first.
  find_path(MEZZO_NCCL_INCLUDE_DIR nccl.h
    PATHS ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include NO_DEFAULT_PATH)
  find_path(MEZZO_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
  if(Torch_VERSION MATCHES "^2\\.8\\.")
    # This version's headers include fmt's, which pip's torch has and conda-forge's lacks.
    find_path(MEZZO_FMT_INCLUDE_DIR fmt/compile.h HINTS ${TORCH_INCLUDE_DIRS})
  endif()
  if(DEFINED MEZZO_FMT_INCLUDE_DIR AND NOT MEZZO_FMT_INCLUDE_DIR)
    message(WARNING "mezzo: LibTorch 2.8 needs fmt's headers for NCCL. Until they are installed, "
      "jobs on GPUs will have one rank.")
  elseif(MEZZO_NCCL_INCLUDE_DIR AND USE_C10D_NCCL IN_LIST torch_definitions)
    mezzo_add_plugin(mezzo_nccl ${nccl_plugin} nccl/nccl_plugin.cpp)
    target_include_directories(mezzo_nccl SYSTEM BEFORE PRIVATE ${MEZZO_NCCL_INCLUDE_DIR})
    target_include_directories(mezzo_nccl SYSTEM PRIVATE ${MEZZO_FMT_INCLUDE_DIR})
    target_link_libraries(mezzo_nccl PRIVATE mezzo_group_transport)
    message(STATUS "mezzo: NCCL in ${MEZZO_NCCL_INCLUDE_DIR}")
  else()
    message(STATUS "mezzo: no NCCL in LibTorch, or no nccl.h, so jobs on GPUs will have one rank")
  endif()
endif()
