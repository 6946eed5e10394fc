find_package(Python3 REQUIRED COMPONENTS Interpreter)
find_package(MPI QUIET COMPONENTS C)

# It needs only the public headers, so it serves the tests and the programs alike.
add_library(mezzo_zero_job STATIC job.cpp net.cpp)
target_include_directories(mezzo_zero_job PUBLIC . ../runtime ${PROJECT_SOURCE_DIR}/runtime/include)
mezzo_use_torch_headers(mezzo_zero_job)
set_target_properties(mezzo_zero_job PROPERTIES UNITY_BUILD ${MEZZO_UNITY_BUILD})

function(mezzo_add_zero_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE mezzo_zero_job ${arg_LIBRARIES})
  mezzo_use_torch_headers(${name})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_dependencies(${name} mezzo-run mezzo_transport_plugins)
endfunction()

mezzo_add_zero_program(mezzo_zero_tests
  SOURCES
    checkpoints_test.cpp
    costs_test.cpp
    generated_test.cpp
    gradients_test.cpp
    main.cpp
    models_test.cpp
    on_ranks.cpp
    optimizers_test.cpp
    parity_test.cpp
    ranks_test.cpp
    replicas_test.cpp
    sixteen_bits_test.cpp
    streams_test.cpp
    variants.cpp
    weights_test.cpp
  LIBRARIES mezzo_runtime_objects GTest::gmock)
set_target_properties(mezzo_zero_tests PROPERTIES
  UNITY_BUILD ${MEZZO_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 7)

function(mezzo_add_zero_test name ranks filter)
  add_test(NAME zero.${name} COMMAND mezzo-run -n ${ranks} $<TARGET_FILE:mezzo_zero_tests>
    --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(zero.${name} PROPERTIES PROCESSORS ${ranks} TIMEOUT 1800 ${ARGN})
endfunction()

foreach(ranks 1 2 3 4)
  # The quick suite runs the idioms only where the split is least even.
  if(ranks EQUAL 3)
    set(quick "quick/*cpu_*")
  else()
    set(quick "quick/Parity.*cpu_*:quick/Generated.*cpu_*")
  endif()
  set(on_cpu ENVIRONMENT "CUDA_VISIBLE_DEVICES=")
  mezzo_add_zero_test(cpu.${ranks} ${ranks} ${quick} ${on_cpu})
  mezzo_add_zero_test(more_cpu.${ranks} ${ranks} "*cpu_*:-${quick}" ${on_cpu} LABELS full)
endforeach()
# The models are too small to be fused unasked.
mezzo_add_zero_test(fused.2 2 "quick/*cpu_*16*"
  ENVIRONMENT "CUDA_VISIBLE_DEVICES=\;MEZZO_FUSIONS=always\;MEZZO_MAX_LOGITS_MIB=0" LABELS full)

# As over NCCL, which sums the ranks' rows itself: see test/run/store_group.cpp. MPI could not start.
add_dependencies(mezzo_zero_tests mezzo_store_group)
add_test(NAME zero.store_group.2
  COMMAND mezzo-run -n 2 env LD_PRELOAD=$<TARGET_FILE:mezzo_store_group> UCX_TLS=none
    $<TARGET_FILE:mezzo_zero_tests> --gtest_brief=1 --gtest_filter=quick/*Parity.*cpu_*)
set_tests_properties(zero.store_group.2 PROPERTIES PROCESSORS 2 ENVIRONMENT "CUDA_VISIBLE_DEVICES=")

set(needs_gpu SKIP_REGULAR_EXPRESSION "no CUDA device")
mezzo_add_zero_test(cuda.1 1 "quick/*cuda_*" ${needs_gpu})
mezzo_add_zero_test(more_cuda.1 1 "full/*cuda_*" ${needs_gpu} LABELS full)
mezzo_add_zero_test(more_cuda.2 2 "quick/*cuda_*" ${needs_gpu} LABELS full)

mezzo_add_zero_program(mezzo_zero_scenarios
  SOURCES scenarios.cpp ../runtime/store_faults.cpp
  LIBRARIES mezzo::runtime ${CMAKE_DL_LIBS})
set(programs
  MEZZO_RUN=$<TARGET_FILE:mezzo-run> MEZZO_SCENARIOS=$<TARGET_FILE:mezzo_zero_scenarios>)
if(MPI_C_FOUND)
  mezzo_add_zero_program(mezzo_zero_own_mpi SOURCES own_mpi.cpp LIBRARIES mezzo::runtime MPI::MPI_C)
  target_compile_definitions(mezzo_zero_own_mpi PRIVATE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
  list(APPEND programs
    MEZZO_OWN_MPI=$<TARGET_FILE:mezzo_zero_own_mpi> MEZZO_MPIEXEC=${MPIEXEC_EXECUTABLE})
endif()

function(mezzo_add_zero_jobs name marked)
  add_test(NAME zero.${name}
    COMMAND Python3::Interpreter -m pytest -q -rfEsP -p no:cacheprovider
      ${CMAKE_CURRENT_SOURCE_DIR}/test_jobs.py -m ${marked}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(zero.${name} PROPERTIES
    ENVIRONMENT "${programs}" PROCESSORS 2 TIMEOUT 1800 ${ARGN})
endfunction()

mezzo_add_zero_jobs(jobs "not full")
mezzo_add_zero_jobs(more_jobs full LABELS full)
