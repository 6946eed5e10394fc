cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)
find_package(Torch REQUIRED)
find_package(mezzo REQUIRED)

foreach(program original converted)
  add_executable(${program} train.cpp)
  target_link_libraries(${program} PRIVATE torch)
endforeach()
mezzo_enable(converted)

add_executable(groups groups.cpp)
target_link_libraries(groups PRIVATE mezzo::runtime)
