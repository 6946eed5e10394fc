// A product of a few rows, as in decoding, takes as long as reading its weights. If those are split
// (see Note [Frozen weights]), mezzo's own kernel reads the halves and computes in fp32. That moves
// no more bytes than the original, and rounds nothing, so it needs no accuracy check.
#pragma once

#include "autocast/op_arguments.h"
#include "autocast/op_traits.h"

namespace mezzo::detail::autocast {

/// The op's fp32 result. Undefined unless it is such a product, and autograd would not record it.
at::Tensor few_row_product(const OpTraits& op, const OpArguments& arguments);

}  // namespace mezzo::detail::autocast
