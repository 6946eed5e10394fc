// Clang includes this header in every CUDA source, but CUDA 13 has removed it.
