# Ordinary fp32 LibTorch programs, and one written against the engine, as a project of their own.
# To try mezzo on a copy of this folder, in the shell of the README's quick start:
#   cmake -B build
#   mezzo-tidy -p build --fix convnet/train.cpp && cmake --build build --target convnet
# tutorial/ is a project by itself, which the README and docs/tutorial.md use.
cmake_minimum_required(VERSION 3.25)
project(mezzo_examples LANGUAGES CXX)

set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(Torch REQUIRED)
find_package(mezzo REQUIRED)

set(examples convnet engine gpt graph_gru image_gpt lstm_batch mlp_mse)
if(Torch_VERSION VERSION_GREATER_EQUAL 2.5)
  list(APPEND examples lora)  # It calls rms_norm, and attention with grouped queries.
endif()
foreach(example IN LISTS examples)
  add_executable(${example} ${example}/train.cpp)
  target_link_libraries(${example} PRIVATE torch mezzo::runtime)
endforeach()
