// The source of single values and accesses. In it, `a` is the kernel's argument, `pN` is the
// coordinate of a chunk's first lane in dimension N, and `l` is a lane.
#pragma once

#include <array>
#include <string>

#include "cuda/fused/structure.h"
#include "cuda/fused/text.h"

namespace mezzo::kernels::fused::gpu {

/// Of an op that has operands and is no reduction.
std::string formula(Op op, const std::array<std::string, 3>& operands);

/// Declares the coordinates of dimensions `first` to below `end`, from the position `flat` in them.
void write_coordinates(const Structure& structure, int first, int end, const char* flat, Text& out);

std::string chunk_type(const Operand& operand, int lanes);

/// Where an operand is at lane `l`, or else at the chunk's first lane.
std::string index_of(const Structure& structure, int operand, bool at_lane);

std::string guard_holds(const Structure& structure, int guard, bool at_lane);

/// Adds an input's guards to a condition.
std::string guarded(std::string condition, const Structure& structure, int input, bool at_lane);

/// Stores the array `values` to a chunk, of which `lanes` lanes exist.
void write_chunk_store(const Structure& structure, int output, const std::string& values,
                       Text& out);

}  // namespace mezzo::kernels::fused::gpu
