# Installed copies of GoogleTest have the new C++ ABI, so for the old one it is compiled here.
if(MEZZO_BUILD_TOOL)
  message(FATAL_ERROR "This LibTorch has the old C++ ABI and LLVM has the new one, so their tests "
    "need a build each. Set MEZZO_BUILD_TOOL=OFF.")
endif()
find_path(MEZZO_GOOGLETEST_SOURCES googlemock/src/gmock-all.cc PATHS /usr/src/googletest)
if(NOT MEZZO_GOOGLETEST_SOURCES)
  message(FATAL_ERROR "This LibTorch has the old C++ ABI, so the tests need GoogleTest's sources. "
    "Install Debian's googletest, or set MEZZO_GOOGLETEST_SOURCES to their folder.")
endif()
set(INSTALL_GTEST OFF)
add_subdirectory(${MEZZO_GOOGLETEST_SOURCES} googletest EXCLUDE_FROM_ALL SYSTEM)
foreach(name gtest gtest_main gmock)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  if(NOT TARGET GTest::${name})
    add_library(GTest::${name} ALIAS ${name})
  endif()
endforeach()
