// Whether 16 bits make a product faster. It is decided from shapes and the kind of device, never
// from a timer, so that runs are reproducible.
#pragma once

#include "autocast/op_arguments.h"
#include "autocast/precision/product_shape.h"

namespace mezzo::detail::autocast {

class Context;

/// A quick test for fp32 factors of a matrix product. If it holds, no device would gain.
bool is_plainly_too_small(const at::Tensor& a, const at::Tensor& b);

/// `arguments` are dense, and of fp32 or 16 bits.
bool is_worth_lowering(Context& context, const ProductShape& shape, const OpArguments& arguments,
                       c10::Device device);

}  // namespace mezzo::detail::autocast
