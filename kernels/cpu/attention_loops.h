// Attention for one instruction set. The tests use it to reach every variant.
#pragma once

#include "mezzo/kernels/attention_cpu.h"

namespace mezzo::kernels::attention {

struct Loops {
  bool has_native_products;
  decltype(&forward_on_cpu) forward;
  decltype(&backward_on_cpu) backward;
};

/// For the best target that Highway allows now.
const Loops& highway_loops();

}  // namespace mezzo::kernels::attention
