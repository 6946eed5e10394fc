# Checkpoints and the cache of GPU kernels use only the header.
find_path(MEZZO_XXHASH_INCLUDE_DIR xxhash.h)
if(NOT MEZZO_XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "The runtime needs xxhash.h, 0.8 or later. Install libxxhash-dev (Debian) or "
    "xxhash (conda-forge), or set MEZZO_XXHASH_INCLUDE_DIR.")
endif()
