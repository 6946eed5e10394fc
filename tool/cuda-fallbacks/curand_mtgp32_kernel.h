// Clang includes this header in every CUDA source, but cuRAND is optional.
