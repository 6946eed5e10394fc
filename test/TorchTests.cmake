# One precompiled header for every test that includes LibTorch. GCC takes it only under the flags that
# it was made with, so those are set here too. The tests spend their time in LibTorch, and optimizing
# them would only slow the build.
find_package(OpenMP REQUIRED COMPONENTS CXX)

file(CONFIGURE OUTPUT torch_headers.cpp CONTENT "")
add_library(mezzo_torch_headers STATIC EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/torch_headers.cpp)
target_compile_features(mezzo_torch_headers PUBLIC cxx_std_${MEZZO_TORCH_CXX_STANDARD})
target_compile_options(mezzo_torch_headers PUBLIC -O0 -fPIC)
target_link_libraries(mezzo_torch_headers PUBLIC torch OpenMP::OpenMP_CXX GTest::gmock)
target_precompile_headers(mezzo_torch_headers PRIVATE <torch/torch.h> <gmock/gmock.h>)

function(mezzo_use_torch_headers target)
  target_link_libraries(${target} PRIVATE mezzo_torch_headers)
  target_precompile_headers(${target} REUSE_FROM mezzo_torch_headers)
endfunction()
