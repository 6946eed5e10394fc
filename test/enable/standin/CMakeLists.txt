# Stands in for LibTorch and the runtime in the tests of build systems. Each call prints its name.
cmake_minimum_required(VERSION 3.25)
project(standin LANGUAGES CXX)

set(torch_headers ${CMAKE_CURRENT_SOURCE_DIR}/../../lit/Inputs/standin/include)
add_library(torch SHARED torch.cpp)
target_include_directories(torch PUBLIC $<BUILD_INTERFACE:${torch_headers}> $<INSTALL_INTERFACE:torch>)
target_compile_definitions(torch PUBLIC ${DEFINITIONS})
add_library(mezzo SHARED mezzo.cpp)
target_include_directories(mezzo PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_libraries(mezzo PUBLIC torch)
set_target_properties(mezzo PROPERTIES EXPORT_NAME runtime INSTALL_RPATH $ORIGIN)

install(TARGETS torch EXPORT TorchConfig DESTINATION lib)
install(EXPORT TorchConfig DESTINATION lib/cmake/Torch)
install(DIRECTORY ${torch_headers}/torch DESTINATION torch)
install(FILES ${torch_headers}/net.h DESTINATION torch)
install(TARGETS mezzo EXPORT mezzoTargets DESTINATION lib)
install(EXPORT mezzoTargets NAMESPACE mezzo:: DESTINATION lib/cmake/mezzo)
install(DIRECTORY include/mezzo DESTINATION include)
configure_file(mezzoConfig.cmake.in mezzoConfig.cmake @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/mezzoConfig.cmake DESTINATION lib/cmake/mezzo)
