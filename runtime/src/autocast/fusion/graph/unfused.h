// Computes nodes with LibTorch's own ops, one by one. Fused kernels are compared with this, and it
// stands in for those that are wrong or not compiled yet.
#pragma once

#include <vector>

#include "autocast/fusion/graph/node.h"

namespace mezzo::detail::autocast::graph {

/// The values of `roots`, in `precision` and with the nodes' own strides. It stores no node, and a
/// result may share a node's memory.
std::vector<at::Tensor> compute_unfused(c10::ArrayRef<NodePtr> roots, c10::Device device,
                                        c10::ScalarType precision = c10::kFloat);

}  // namespace mezzo::detail::autocast::graph
