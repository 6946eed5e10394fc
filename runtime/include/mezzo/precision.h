#pragma once

#include "mezzo/export.h"

namespace mezzo {

enum class Precision { fp32, fp16, bf16 };

/// What MEZZO_PRECISION chose, or under `auto` the program's own 16-bit type, or else the hardware.
/// Throws mezzo::Error if the variable holds something other than auto, fp32, fp16 or bf16.
MEZZO_API Precision precision();

}  // namespace mezzo
