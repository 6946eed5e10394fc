// Decides what each kernel computes and stores. See Note [Graphs].
//
// A kernel is built around a node that is needed now. It also stores the nodes on the way that
// tensors still name and that are *costly*, which means that their inputs are larger than they are.
// Then it takes in any other recent node that is worth storing and reads the same data. A cheap
// node stays pending, so a value that autograd saves is computed again in the backward pass.
#pragma once

#include <vector>

#include "autocast/fusion/graph/kernel_builder.h"

namespace mezzo::detail::autocast::graph {

/// Computes the results, which have one shape. Those with no target become their nodes' memory.
/// `wanted_next` will be needed soon, so the kernels may compute their parts too.
void store(std::vector<Result> results, c10::ArrayRef<NodePtr> wanted_next = {});

/// Stores nodes that may share nothing, such as the parameters' gradients, in few launches.
void store_all(std::vector<NodePtr> nodes);

/// A result that writes `value` to an ordinary tensor of its shape.
Result result_in(const at::Tensor& target, const Value& value);

/// Stores a node that is a reduction, or is kept, or is named and costly.
void store_if_worthwhile(const NodePtr& node);

/// Whether a product under the node has yet to run. Such a node is stored only if it is needed, as
/// attention may never need it. Lock the graph first.
bool awaits_product(const NodePtr& node);

/// An ordinary tensor with the view's values and shape, which must not be written.
at::Tensor stored_values(const Value& value);

/// The same, but with these dense strides.
at::Tensor stored_values(const Value& value, c10::IntArrayRef strides);

/// The node's values, in new memory. It stores no node, so it changes no later kernel.
at::Tensor compute_aside(const NodePtr& node);

}  // namespace mezzo::detail::autocast::graph
