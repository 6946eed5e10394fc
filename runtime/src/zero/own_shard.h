#pragma once

#include <ATen/core/Tensor.h>

namespace mezzo::detail::zero {

class Context;

/// This rank's part of `tensor`, flat and in the order of its memory, with no communication. The
/// ranks' parts follow one another. It may alias the live shard.
///
/// Undefined unless `tensor` is a proxy for all of one sharded value, in the shards' own type. If
/// it is a master, `rounded` is its 16-bit parameter, to which the program may have written since.
at::Tensor own_shard_of(Context& context, const at::Tensor& tensor, const at::Tensor& rounded);

}  // namespace mezzo::detail::zero
