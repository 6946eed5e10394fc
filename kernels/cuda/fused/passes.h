// Orders a program into passes over a row. What uses a row reduction comes in a later pass.
#pragma once

#include <array>
#include <cstdint>

#include "cuda/fused/structure.h"

namespace mezzo::kernels::fused::gpu {

struct Passes {
  struct Value {
    uint8_t varies = 0;  ///< One bit for each dimension.
    uint8_t ready = 0;   ///< The first pass that can use it.
    uint8_t first_use = UINT8_MAX;
    uint8_t last_use = 0;
  };

  /// The uses are those of a kernel that computes each value once, and keeps it in registers.
  std::array<Value, kMaxInstructions> values{};
  int reductions = 0;
  int column_sums = 0;
  /// The passes before this one reduce, and this one has every result.
  int last = 0;
  /// The pass that stores, if values cannot be kept from one pass to the next.
  int storing = 0;
  int loads = 0;          ///< Those that vary over the columns.
  int loads_of_rows = 0;  ///< Those that vary over the rows too.
  int kept = 0;           ///< The most values that an element carries from one pass to the next.
};

Passes find_passes(const Structure& structure);

/// Whether a row's outputs include this one once, from a value that every thread of its team has.
bool is_stored_by_row(const Structure& structure, const Passes& passes, const Operand& output);

/// Whether the value differs between a thread's slots or lanes.
bool is_in_slots(const Structure& structure, const Passes::Value& value);

}  // namespace mezzo::kernels::fused::gpu
