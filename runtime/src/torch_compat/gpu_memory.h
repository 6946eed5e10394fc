// The peak that LibTorch's allocator has reached on a GPU.
#pragma once

#include <c10/core/Device.h>

#include <cstdint>

namespace mezzo::detail::compat {

/// Before LibTorch 2.9 it is 0 in a runtime that was built without CUDA.
int64_t peak_gpu_bytes(c10::Device gpu);
void reset_peak_gpu_bytes(c10::Device gpu);

}  // namespace mezzo::detail::compat
