// Where LibTorch's 16-bit CPU kernels are known to be wrong. A test at first use cannot replace
// these rules: uninitialized memory can look right once, and some kernels write out of bounds.
#pragma once

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {

/// Gives the factors of a matrix product strides that the kernels read correctly.
void straighten_factors(OpArguments& arguments);

struct ConvolutionCall {
  at::Tensor input;
  at::Tensor weight;
  c10::DimVector stride, padding, dilation;
  bool is_transposed = false;
};

bool is_known_bad(const ConvolutionCall& call);

/// oneDNN's weight gradient of a strided 1×1 convolution writes past its workspace, if the maps are
/// channels-last and have fewer channels than a vector register holds (oneDNN issue 6035). The
/// faulty kernel is the fp32 one, so mezzo's fp32 fallbacks and kernel tests must avoid it.
bool may_overrun_workspace(const ConvolutionCall& call);

bool is_known_bad_attention(const at::Tensor& queries);

}  // namespace mezzo::detail::autocast
