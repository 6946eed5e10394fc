#pragma once

#include <cstdint>

namespace mezzo::kernels {

enum class Dtype : int8_t { fp32, fp16, bf16 };

}  // namespace mezzo::kernels
