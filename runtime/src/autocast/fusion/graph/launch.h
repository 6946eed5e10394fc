// Runs a fused kernel. The first time that a program's form is seen, its results are compared with
// those of LibTorch's own ops, which take its place if they differ.
#pragma once

#include <vector>

#include "autocast/fusion/graph/kernel_builder.h"

namespace mezzo::detail::autocast::graph {

/// Returns the values of each result: its target, or new memory.
std::vector<at::Tensor> launch(Kernel& kernel, c10::Device device);

/// Whether the kernel only converts one block of memory, for which a kernel is built in.
bool is_cast(const Kernel& kernel);

/// Runs casts between the same two types in one launch, and returns the result of each.
std::vector<at::Tensor> launch_casts(c10::ArrayRef<Kernel*> casts, c10::Device device);

/// The same as launch() with no comparison, for values that the program never sees.
std::vector<at::Tensor> launch_untested(Kernel& kernel, c10::Device device);

}  // namespace mezzo::detail::autocast::graph
