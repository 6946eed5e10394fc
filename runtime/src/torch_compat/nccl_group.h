#pragma once

#include "torch_compat/version.h"

#if MEZZO_TORCH_SINCE(2, 16)
#include <torch/csrc/distributed/c10d/nccl2/ProcessGroupNCCL.hpp>
#else
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

namespace mezzo::detail::compat {

// The successor has the same interface.
#if MEZZO_TORCH_SINCE(2, 16)
using NcclGroup = c10d::nccl2::ProcessGroupNCCL;
#else
using NcclGroup = c10d::ProcessGroupNCCL;
#endif

}  // namespace mezzo::detail::compat
