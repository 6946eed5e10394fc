# Both are used as headers alone, so neither reaches the installed package.
target_link_libraries(mezzo_runtime_objects PRIVATE nlohmann_json::nlohmann_json)
find_path(MEZZO_XXHASH_INCLUDE_DIR xxhash.h)
if(NOT MEZZO_XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "Checkpoints need xxhash.h, 0.8 or later. Install libxxhash-dev (Debian) or "
    "xxhash (conda-forge), or set MEZZO_XXHASH_INCLUDE_DIR.")
endif()
target_include_directories(mezzo_runtime_objects SYSTEM PRIVATE ${MEZZO_XXHASH_INCLUDE_DIR})

target_sources(mezzo_runtime_objects PRIVATE
  checksum.cpp
  client_record.cpp
  client_state.cpp
  export.cpp
  files.cpp
  folder.cpp
  load.cpp
  manifest.cpp
  named_weights.cpp
  optimizer_kinds.cpp
  optimizer_state.cpp
  own_archive.cpp
  random_state.cpp
  safetensors.cpp
  save.cpp
  tensors.cpp)
