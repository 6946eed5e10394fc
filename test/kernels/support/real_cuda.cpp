#include "support/variants.h"

#ifdef MEZZO_WITH_CUDA

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <stdexcept>

#include "mezzo/kernels/cuda.h"

namespace mezzo::kernels::test {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

std::shared_ptr<void> allocate_managed(size_t bytes) {
  void* memory = nullptr;
  check(cudaMallocManaged(&memory, bytes));
  check(cudaMemset(memory, 0, bytes));
  check(cudaDeviceSynchronize());
  return {memory, cudaFree};
}

std::shared_ptr<Backend> make_backend_on_new_stream(const ParallelFor& /*unused*/) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const auto allocate_scratch = [stream](size_t bytes) {
    void* memory = nullptr;
    check(cudaMallocAsync(&memory, bytes, stream));
    check(cudaMemsetAsync(memory, 0xff, bytes, stream));
    return std::shared_ptr<void>(memory, [stream](void* done) { cudaFreeAsync(done, stream); });
  };
  return {make_cuda_backend(stream, allocate_scratch).release(), [stream](Backend* backend) {
            delete backend;
            EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
            cudaStreamDestroy(stream);
          }};
}

}  // namespace

Variant cuda_variant() {
  int devices = 0;
  const cudaError_t status = cudaGetDeviceCount(&devices);
  if (status != cudaSuccess) {
    return {"cuda", std::string("no usable GPU: ") + cudaGetErrorString(status), nullptr};
  }
  return {"cuda", "", make_backend_on_new_stream, allocate_managed};
}

}  // namespace mezzo::kernels::test

#else

namespace mezzo::kernels::test {

Variant cuda_variant() { return {"cuda", "mezzo was built without CUDA", nullptr}; }

}  // namespace mezzo::kernels::test

#endif
