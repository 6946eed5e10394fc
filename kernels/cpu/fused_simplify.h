// Removes the instructions that a program does not need.
#pragma once

#include <vector>

#include "mezzo/kernels/fused.h"

namespace mezzo::kernels::fused {

/// Settles the guards that never change, and drops idle roundings and whatever is not stored.
/// Afterwards each input has one load of its own, and no stride is left beyond the space.
void simplify(Program& program);

/// Cuts a large concatenation where a guard changes, so that each part reads only its own inputs.
/// Returns nothing if no cut pays.
std::vector<Program> cut_at_guard(const Program& program);

}  // namespace mezzo::kernels::fused
