find_package(GTest REQUIRED)
include(GoogleTest)

add_subdirectory(lint)

if(MEZZO_BUILD_RUNTIME)
  include(TorchTests.cmake)
  add_subdirectory(config)
  add_subdirectory(cuda)
  add_subdirectory(kernels)
  add_subdirectory(run)
  add_subdirectory(runtime)
  add_subdirectory(zero)
endif()

if(MEZZO_BUILD_TOOL)
  add_subdirectory(tool)
endif()

# These read LibTorch's real headers, or train with it.
if(MEZZO_BUILD_TOOL AND MEZZO_BUILD_RUNTIME)
  add_subdirectory(lit)
  add_subdirectory(e2e)
  add_subdirectory(enable)
  add_subdirectory(kit)
  add_subdirectory(package)
  add_subdirectory(docs)
endif()
