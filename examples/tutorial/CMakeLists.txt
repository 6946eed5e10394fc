cmake_minimum_required(VERSION 3.25)
project(tutorial LANGUAGES CXX)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(Torch REQUIRED)

add_executable(train train.cpp)
target_link_libraries(train PRIVATE torch)
target_precompile_headers(train PRIVATE <torch/torch.h>)
