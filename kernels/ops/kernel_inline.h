#pragma once

/// Marks code that runs where the data is: on the GPU under nvcc, and on the host otherwise.
#ifdef __CUDACC__
#define MEZZO_KERNEL_INLINE __device__ __forceinline__
#else
#define MEZZO_KERNEL_INLINE inline __attribute__((always_inline))
#endif
