#pragma once

#include <c10/core/ScalarType.h>

#include "torch_compat/version.h"

namespace mezzo::detail::compat {

/// Undefined where LibTorch lacks the type.
#if MEZZO_TORCH_SINCE(2, 7)
constexpr c10::ScalarType kFloat8E8M0 = c10::kFloat8_e8m0fnu;
#else
constexpr c10::ScalarType kFloat8E8M0 = c10::ScalarType::Undefined;
#endif

}  // namespace mezzo::detail::compat
