#pragma once

#include "mezzo/export.h"

namespace mezzo {

enum class Precision { fp32, fp16, bf16 };

/// What MEZZO_PRECISION and the hardware chose, at the first call into mezzo. Throws mezzo::Error
/// if the variable holds something other than auto, fp32, fp16 or bf16.
MEZZO_API Precision precision();

}  // namespace mezzo
