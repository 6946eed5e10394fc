# at::parallel_for is inline, and silently serial without OpenMP.
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(nlohmann_json 3.11 REQUIRED)

# The unit tests link these objects, to reach what the shared library hides.
add_library(mezzo_runtime_objects OBJECT
  src/engine/config_reader.cpp
  src/engine/engine.cpp
  src/engine/engine_state.cpp
  src/recompute/recompute.cpp
  src/recompute/replay.cpp
  src/recompute/subgraph.cpp
  src/region/activations.cpp
  src/region/casts.cpp
  src/region/dispatch.cpp
  src/region/idle_ops.cpp
  src/region/masks.cpp
  src/region/op_rules.cpp
  src/region/op_traits.cpp
  src/region/region.cpp
  src/region/scripted_backward.cpp
  src/region/unscaled_backward.cpp
  src/region/upcast.cpp
  src/region/weight_copies.cpp
  src/region/widening.cpp
  src/session/accumulator.cpp
  src/session/attach.cpp
  src/session/clipping.cpp
  src/session/rate_keeper.cpp
  src/session/reporter.cpp
  src/session/session.cpp
  src/session/tracks.cpp
  src/session/training.cpp
  src/support/active_settings.cpp
  src/support/backends.cpp
  src/support/buffer_journal.cpp
  src/support/cpu_allocator.cpp
  src/support/environment.cpp
  src/support/hardware.cpp
  src/support/model_registry.cpp
  src/support/page_pool.cpp
  src/support/settings.cpp
  src/support/stopwatch.cpp
  src/support/streams.cpp
  src/training/checked_pass.cpp
  src/training/closure_step.cpp
  src/training/custom_backward.cpp
  src/training/fused_update.cpp
  src/training/gradients.cpp
  src/training/graph_survey.cpp
  src/training/loss_scaler.cpp
  src/training/overflow_marks.cpp
  src/training/own_step.cpp
  src/training/scale_search.cpp
  src/training/step_ledger.cpp
  src/training/step_outcome.cpp
  src/training/trainer.cpp
  src/training/true_scale_hooks.cpp
  src/weights/checkpoint.cpp
  src/weights/explicit_casts.cpp
  src/weights/lower_weights.cpp
  src/weights/master_alias.cpp
  src/weights/master_block.cpp
  src/weights/masters.cpp
  src/weights/program_type.cpp
  src/weights/statistics.cpp)
add_subdirectory(src/audit)
add_subdirectory(src/autocast/precision)
add_subdirectory(src/config)
add_subdirectory(src/fusion)
add_subdirectory(src/monitor)
add_subdirectory(src/optim)
add_subdirectory(src/ranks)
add_subdirectory(src/store)
add_subdirectory(src/transport)
add_subdirectory(src/zero)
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
  INTERFACE ${MEZZO_TORCH_LINK_OPTIONS}
  PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--no-undefined>)
set_target_properties(mezzo_runtime PROPERTIES
  OUTPUT_NAME mezzo
  EXPORT_NAME runtime
  SOVERSION ${PROJECT_VERSION_MAJOR}
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
  INSTALL_RPATH_USE_LINK_PATH ON)
