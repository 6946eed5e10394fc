add_executable(mezzo_runtime_tests
  accumulation_test.cpp
  backward_test.cpp
  buffers_test.cpp
  checked_backward_test.cpp
  checkpoint_test.cpp
  clip_and_step_test.cpp
  clip_test.cpp
  closure_test.cpp
  context_test.cpp
  converted_config_test.cpp
  data_resume_test.cpp
  data_test.cpp
  dispatch_keys_test.cpp
  engine_defects_test.cpp
  engine_resume_test.cpp
  engine_test.cpp
  explicit_casts_test.cpp
  frozen_weights_test.cpp
  fused_attention_test.cpp
  fused_layers_test.cpp
  fused_loss_test.cpp
  graph_formulas_test.cpp
  graph_property_test.cpp
  graph_test.cpp
  harm_test.cpp
  idioms_test.cpp
  kernel_guard_test.cpp
  lazy_tensor_test.cpp
  leaks_test.cpp
  lower_weights_test.cpp
  masks_test.cpp
  monitor_test.cpp
  op_rules_test.cpp
  optimizers_test.cpp
  overflow_test.cpp
  own_precision_test.cpp
  page_pool_test.cpp
  recompute_test.cpp
  region_test.cpp
  scale_search_test.cpp
  scripted_test.cpp
  session_test.cpp
  settings_test.cpp
  step_test.cpp
  store_crash_test.cpp
  store_faults.cpp
  store_files_test.cpp
  store_options_test.cpp
  store_refusal_test.cpp
  store_resume_test.cpp
  store_version1_test.cpp
  weight_copies_test.cpp
  weight_marks_test.cpp
  worth_test.cpp)
target_compile_definitions(mezzo_runtime_tests
  PRIVATE MEZZO_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")
target_link_libraries(mezzo_runtime_tests
  PRIVATE mezzo_runtime_objects GTest::gmock GTest::gtest_main)
mezzo_use_torch_headers(mezzo_runtime_tests)

add_test(NAME runtime.cpu COMMAND mezzo_runtime_tests --gtest_brief=1 --gtest_filter=-*cuda*)
add_test(NAME runtime.cuda COMMAND mezzo_runtime_tests --gtest_brief=1 --gtest_filter=*cuda*)
# Most tests' tensors are too small to be fused unasked.
add_test(NAME runtime.cpu.fused COMMAND mezzo_runtime_tests --gtest_brief=1 --gtest_filter=-*cuda*)
add_test(NAME runtime.cuda.fused COMMAND mezzo_runtime_tests --gtest_brief=1 --gtest_filter=*cuda*)
set_tests_properties(runtime.cpu.fused runtime.cuda.fused
  PROPERTIES ENVIRONMENT "MEZZO_FUSIONS=always;MEZZO_MAX_LOGITS_MIB=0" LABELS full)
# Other suites run beside these, so an idle thread must not spin.
set_property(TEST runtime.cpu runtime.cpu.fused APPEND PROPERTY ENVIRONMENT OMP_WAIT_POLICY=passive)
set_tests_properties(runtime.cuda runtime.cuda.fused
  PROPERTIES SKIP_REGULAR_EXPRESSION "no CUDA device")
