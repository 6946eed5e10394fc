// Runs 16-bit convolutions on channels-last images, which oneDNN and cuDNN would otherwise convert
// to and from at each call. The results keep that layout in their nodes, and so do the values that
// follow from them. The program sees the strides that it would have had.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include "autocast/op_arguments.h"

namespace mezzo::detail::autocast {
class Context;
}

namespace mezzo::detail::autocast::graph {

enum class LayoutUse {
  as_given,
  prefers_channels_last,
  vectorizes_channels,  ///< On a CPU, max pooling is a scalar loop in any other layout.
  takes_either,         ///< A pool or an upsampling.
};

LayoutUse layout_use_of(const c10::FunctionSchema& schema);

/// A convolution's input, cast and laid out in one pass. Undefined unless it is the program's data,
/// whose cast could not be deferred.
at::Tensor lowered_image(Context& context, const at::Tensor& image);

/// Replaces the op's images by channels-last ones, if that pays. Returns whether it did. The
/// op's four-dimensional results would have been contiguous.
bool relay_images(Context& context, LayoutUse use, OpArguments& arguments);

}  // namespace mezzo::detail::autocast::graph
