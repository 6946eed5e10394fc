// A stand-in, since LibTorch's own header needs CUDA's.
#pragma once

namespace at::cuda {
struct CUDAGraph {
  void capture_begin();
};
}  // namespace at::cuda
