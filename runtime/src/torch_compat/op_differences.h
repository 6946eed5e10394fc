// Where LibTorch's own ops differ from version to version, and mezzo follows them.
#pragma once

#include <initializer_list>

#include "torch_compat/version.h"

namespace mezzo::detail::compat {

/// Whether the CPU's attention takes an fp32 mask with 16-bit queries.
constexpr bool kAttentionTakesFp32Mask = MEZZO_TORCH_SINCE(2, 4);
/// Whether attention gives zeros, and not NaN, for a query from which all keys are hidden.
constexpr bool kAttentionZeroesHiddenRows = MEZZO_TORCH_SINCE(2, 5);
/// Whether hardswish's slope at -3 and 3 is that of the flat and the straight part.
constexpr bool kHardswishKinksAreOutside = MEZZO_TORCH_SINCE(2, 8);

/// The ops that a region leaves in 16 bits, although they have no fp16 kernel on the CPU.
constexpr std::initializer_list<const char*> kOpsWithoutCpuFp16 = {
#if !MEZZO_TORCH_SINCE(2, 6)
    "reflection_pad1d",           "reflection_pad1d_backward",  "reflection_pad2d",
    "reflection_pad2d_backward",  "replication_pad1d",          "replication_pad1d_backward",
    "replication_pad2d",          "replication_pad2d_backward", "replication_pad3d",
    "replication_pad3d_backward",
#endif
};

}  // namespace mezzo::detail::compat
