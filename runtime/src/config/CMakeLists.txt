# Free of LibTorch, so that mezzo-run starts at once and the tests build quickly.
add_library(mezzo_config STATIC
  batch_section.cpp
  config.cpp
  description.cpp
  document.cpp
  entries.cpp
  key.cpp
  key_table.cpp
  logging_section.cpp
  optimizer_section.cpp
  parser.cpp
  precision_section.cpp
  report.cpp
  schedule.cpp
  scheduler_section.cpp
  value.cpp
  wording.cpp
  zero_section.cpp)
target_include_directories(mezzo_config PUBLIC
  ${PROJECT_SOURCE_DIR}/runtime/src
  ${PROJECT_SOURCE_DIR}/runtime/include
  ${PROJECT_SOURCE_DIR}/kernels/include)
target_compile_features(mezzo_config PUBLIC cxx_std_17)
# RapidJSON's own CMake files differ between distributions, and name the folder it was installed in.
find_path(MEZZO_RAPIDJSON_INCLUDE_DIR rapidjson/reader.h)
if(NOT MEZZO_RAPIDJSON_INCLUDE_DIR)
  message(FATAL_ERROR "Configs need RapidJSON's headers, 1.1 or later. Install rapidjson-dev "
    "(Debian) or rapidjson (conda-forge), or set MEZZO_RAPIDJSON_INCLUDE_DIR.")
endif()
target_include_directories(mezzo_config SYSTEM PRIVATE ${MEZZO_RAPIDJSON_INCLUDE_DIR})
set_target_properties(mezzo_config PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
  UNITY_BUILD ${MEZZO_UNITY_BUILD} UNITY_BUILD_BATCH_SIZE 11)
mezzo_enable_warnings(mezzo_config)
