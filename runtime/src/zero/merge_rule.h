// What all ranks keep of a tensor to which each has written from its own batch. The aim is what one
// process would have with all the batches, and otherwise a value that some rank really computed.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::zero {

/// The mean over the first dimension. Where all ranks have the same value, it is exactly that.
at::Tensor mean_of_ranks(const at::Tensor& all);

/// `all` has each rank's values in its first dimension. `before` has those of the last agreement,
/// and may be undefined. Nothing waits for the device.
///
/// - A statistic that changed nearly everywhere, such as a moving average, becomes the mean.
/// - In any other tensor, each element comes from the first rank that changed it. So rows that
///   different ranks wrote are all kept, and samples, as in a queue, are not blurred.
at::Tensor merged(const at::Tensor& all, const at::Tensor& before, bool is_statistic);

}  // namespace mezzo::detail::zero
