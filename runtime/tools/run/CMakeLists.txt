add_executable(mezzo-run
  CommandLine.cpp
  Cores.cpp
  Descendants.cpp
  Descriptor.cpp
  Foreground.cpp
  Job.cpp
  Labeller.cpp
  PmiServer.cpp
  RankProcess.cpp
  RunMain.cpp)
find_package(CLI11 2.1 REQUIRED)
find_package(Threads REQUIRED)
target_link_libraries(mezzo-run PRIVATE mezzo_config mezzo_transport CLI11::CLI11 Threads::Threads)
# For --version: what the runtime beside it was built with.
set(built_with "CMake builds the runtime for each project")
if(MEZZO_BUILD_RUNTIME)
  set(built_with "${MEZZO_RUNTIME_DESCRIPTION}")
endif()
target_compile_definitions(mezzo-run PRIVATE
  MEZZO_VERSION="${PROJECT_VERSION}" "MEZZO_BUILT_WITH=\"${built_with}\"")
set_target_properties(mezzo-run PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
  UNITY_BUILD ${MEZZO_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 11)
mezzo_enable_warnings(mezzo-run)

install(TARGETS mezzo-run)
