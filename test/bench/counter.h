// Counts the bytes and the launches of the kernels that run on the CPU. traffic.py has the method.
// These are C functions, so that PyTorch's side of the benchmark can load the same counter.
#pragma once

#include <cstdint>

extern "C" {

void setCounting(bool on);

// For a kernel that is no op, and is outside products.
void countKernel(const char* name, int64_t bytes);

// Prints a line of KIND LAUNCHES BYTES NAME for each kernel, most bytes first. The kind is `product`, `copy` for a
// copy inside a product, `update` for what belongs to the update, or `other`.
void printCounts();
}
