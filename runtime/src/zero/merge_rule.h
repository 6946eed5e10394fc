// What all ranks keep of a tensor to which each has written from its own batch. The aim is what one
// process would have with all the batches, and otherwise a value that some rank really computed.
#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::zero {

/// The mean over the first dimension. Where all ranks have the same value, it is exactly that.
at::Tensor mean_of_ranks(const at::Tensor& all);

/// `all` has each rank's values in its first dimension. `before` has those of the last agreement,
/// and may be undefined. `unrelated_writes` is state for the next call. Nothing waits for the
/// device.
///
/// - A statistic, such as a moving average, becomes the mean. That is a tensor that changed nearly
///   everywhere, and is a vector, or builds on its old values, or is alike on all ranks.
/// - In any other tensor, each element comes from the first rank that changed it. So rows that
///   different ranks wrote are all kept, and samples, as in a queue, are not blurred.
/// - A matrix that is overwritten twice in a row with values unrelated to its old ones and to the
///   other ranks' is the state of the rank's own batch, and stays `own` from then on.
at::Tensor merged(const at::Tensor& all, const at::Tensor& own, const at::Tensor& before,
                  at::Tensor& unrelated_writes);

}  // namespace mezzo::detail::zero
