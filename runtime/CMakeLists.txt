find_package(nlohmann_json 3.11 REQUIRED)

# What mezzo-run and mezzo-audit link too is free of LibTorch, and has targets of its own.
add_subdirectory(src/audit)
add_subdirectory(src/config)
add_subdirectory(src/transport)
if(NOT MEZZO_BUILD_RUNTIME)
  return()
endif()

# at::parallel_for is inline, and silently serial without OpenMP.
find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} src/*.cpp)
list(FILTER sources EXCLUDE REGEX "^src/(config/|transport/|audit/encoding)")

# The unit tests link these objects, to reach what the shared library hides.
add_library(mezzo_runtime_objects OBJECT ${sources})
target_link_libraries(mezzo_runtime_objects PUBLIC mezzo_audit_record ${CMAKE_DL_LIBS})
# Both are used as headers alone, so neither reaches the installed package.
target_link_libraries(mezzo_runtime_objects PRIVATE nlohmann_json::nlohmann_json)
target_include_directories(mezzo_runtime_objects SYSTEM PRIVATE ${MEZZO_XXHASH_INCLUDE_DIR})
target_link_libraries(mezzo_runtime_objects PUBLIC mezzo_transport)
add_dependencies(mezzo_runtime_objects mezzo_transport_plugins)
target_include_directories(mezzo_runtime_objects PUBLIC include src)
target_compile_features(mezzo_runtime_objects PUBLIC cxx_std_${MEZZO_TORCH_CXX_STANDARD})
target_compile_definitions(mezzo_runtime_objects PUBLIC $<$<BOOL:${MEZZO_WITH_CUDA}>:MEZZO_WITH_CUDA>)
target_link_libraries(mezzo_runtime_objects PUBLIC torch mezzo_config mezzo_kernels OpenMP::OpenMP_CXX)
target_link_options(mezzo_runtime_objects INTERFACE ${MEZZO_TORCH_LINK_OPTIONS})
target_precompile_headers(mezzo_runtime_objects PRIVATE <torch/torch.h>)
set_target_properties(mezzo_runtime_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
mezzo_enable_warnings(mezzo_runtime_objects)
# GCC takes the address of a c10::SmallVector's empty storage for a read of it.
target_compile_options(mezzo_runtime_objects PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

# Shared, so that a process has one loss scale, and so that a Debug program's copies of LibTorch's
# inline functions cannot replace the runtime's.
add_library(mezzo_runtime SHARED)
add_library(mezzo::runtime ALIAS mezzo_runtime)
target_include_directories(mezzo_runtime INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(mezzo_runtime INTERFACE cxx_std_${MEZZO_TORCH_CXX_STANDARD})
target_link_libraries(mezzo_runtime PUBLIC torch PRIVATE $<BUILD_INTERFACE:mezzo_runtime_objects>)
target_link_options(mezzo_runtime
  INTERFACE ${MEZZO_TORCH_LINK_OPTIONS} ${MEZZO_WRAP_LINK_OPTIONS}
  PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--no-undefined>)
set_target_properties(mezzo_runtime PROPERTIES
  OUTPUT_NAME mezzo
  EXPORT_NAME runtime
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  INSTALL_RPATH_USE_LINK_PATH ON)

# For mezzo-run --version, and for find_package to say what it has built.
set(description "LibTorch ${Torch_VERSION}")
if(MEZZO_WITH_CUDA)
  string(APPEND description " with CUDA")
endif()
if(TARGET mezzo_mpi)
  string(APPEND description ", MPI")
endif()
if(TARGET mezzo_nccl)
  string(APPEND description ", NCCL")
endif()
if(NOT MEZZO_HIGHWAY_LINKS)
  string(APPEND description ", no Highway and so slower CPU kernels")
endif()
set(MEZZO_RUNTIME_DESCRIPTION "${description}" PARENT_SCOPE)
