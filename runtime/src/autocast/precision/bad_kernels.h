// Where LibTorch's 16-bit CPU kernels are known to be wrong. A test at first use cannot stand in for
// these rules: memory that was never written can look right once, and some kernels write out of bounds.
#pragma once

#include "region/op_arguments.h"

namespace mezzo::detail {

/// Gives the factors of a matrix product strides that the kernels read correctly.
void straighten_factors(OpArguments& arguments);

struct ConvolutionCall {
  at::Tensor input;
  at::Tensor weight;
  c10::DimVector stride, padding, dilation;
  bool is_transposed = false;
  int64_t groups = 1;
};

bool is_known_bad(const ConvolutionCall& call);

bool is_known_bad_attention(const at::Tensor& queries, const at::Tensor& keys);

}  // namespace mezzo::detail
