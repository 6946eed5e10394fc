// The few calls to CUDA that fused kernels need. Each throws std::runtime_error if it fails.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cuda/fused/arguments.h"

struct CUstream_st;

namespace mezzo::kernels::fused::gpu {

struct Device {
  int ordinal = 0;
  int architecture = 0;
  int multiprocessors = 0;
};

Device current_device();

/// Returns the first `count` kernels of an image, which must outlive them. They serve any device.
std::vector<void*> load_kernels(const std::string& image, int count, const Device& device);

/// Returns the kernel's function on the current device, where the first call loads it.
void* function_of(void* kernel, const Device& device);

void launch(void* function, int64_t blocks, int threads, Arguments& arguments, CUstream_st* stream);

}  // namespace mezzo::kernels::fused::gpu
