#pragma once

#include "mezzo/kernels/cuda.h"
#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused {

/// Queues the program on `stream`, whose device must be current. Returns false, having done
/// nothing, if the kernel is not compiled yet (it then compiles in the background) or cannot be.
/// With `waits` it waits for the compiler. Only a build with CUDA defines this.
bool try_run_on_cuda(const Program& program, CUstream_st* stream,
                     const ScratchAllocator& allocate_scratch, bool waits);

}  // namespace mezzo::kernels::fused
