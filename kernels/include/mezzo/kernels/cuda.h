#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "mezzo/kernels/backend.h"

struct CUstream_st;

namespace mezzo::kernels {

/// Returns device memory for work on the backend's stream. The backend drops it as soon as that
/// work is queued, so freeing must be stream-ordered.
using ScratchAllocator = std::function<std::shared_ptr<void>(size_t bytes)>;

/// Launches on `stream`, whose device must be current. Cheap to make, so make one for each use.
std::unique_ptr<Backend> make_cuda_backend(CUstream_st* stream, ScratchAllocator allocate_scratch);

}  // namespace mezzo::kernels
