// The processes of one job, as mezzo-run, mpirun, Slurm or torchrun started them.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Device.h>

#include "mezzo/export.h"
#include "mezzo/weights.h"

namespace mezzo {

/// From 0. A program that no launcher started is rank 0 of 1.
MEZZO_API int rank();
MEZZO_API int world_size();
/// This rank's number among those on its machine.
MEZZO_API int local_rank();

/// This rank's GPU, or the CPU if there is none.
MEZZO_API c10::Device device();
/// This rank's GPU in place of any that the program names. On one rank it is `named`.
MEZZO_API c10::Device device(c10::Device named);

/// Waits for all ranks.
MEZZO_API void barrier();
/// The mean over all ranks, with no history: for a loss to print, or a score to decide by.
MEZZO_API at::Tensor average(const at::Tensor& value);
MEZZO_API double average(double value);

namespace detail {
MEZZO_API void shard_module(ModelRef model);
}  // namespace detail

/// Leaves each rank only its shard of a layer that has just been built and moved to its device, so
/// that no rank holds a full stage 3 model. All ranks call it. On one rank it does nothing.
template <class Layer>
Layer shard(Layer layer) {
  detail::shard_module(layer);
  return layer;
}

}  // namespace mezzo
