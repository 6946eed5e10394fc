#pragma once

#include <string>

#include "cuda/fused/disk_cache.h"

namespace mezzo::kernels::fused::gpu {

/// Returns machine code for an architecture, such as 90, or PTX if that is newer than NVRTC.
/// Throws std::runtime_error if NVRTC is missing or refuses.
std::string compile_with_nvrtc(const std::string& source, int architecture, const DiskCache& cache);

}  // namespace mezzo::kernels::fused::gpu
