// The processes of one job, as mezzo-run, mpirun, Slurm or torchrun started them.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Device.h>

#include <cstdint>
#include <type_traits>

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
MEZZO_API int64_t sum_of_ranks(int64_t value);
MEZZO_API double sum_of_ranks(double value);
}  // namespace detail

// These turn a figure of this rank's batch into that of the global batch, and keep its type. On one
// rank they return it as it is. A tensor's gradient still goes to this rank's own value.

/// For a sum over examples. All ranks call it.
MEZZO_API at::Tensor global_sum(const at::Tensor& value);
template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
Number global_sum(Number value) {
  using Wide = std::conditional_t<std::is_integral_v<Number>, int64_t, double>;
  if (world_size() == 1) return value;
  return static_cast<Number>(detail::sum_of_ranks(static_cast<Wide>(value)));
}

/// For a mean over examples. All ranks call it.
MEZZO_API at::Tensor global_mean(const at::Tensor& value);
template <class Number, class = std::enable_if_t<std::is_arithmetic_v<Number>>>
Number global_mean(Number value) {
  if (world_size() == 1) return value;
  return static_cast<Number>(detail::sum_of_ranks(static_cast<double>(value)) / world_size());
}

/// For a number of examples, which is the same on every rank. Any rank may call it.
template <class Number>
Number global_count(Number count) {
  return static_cast<Number>(count * static_cast<Number>(world_size()));
}

/// Leaves each rank only its shard of a layer that has just been built and moved to its device, so
/// that no rank holds a full stage 3 model. All ranks call it. On one rank it does nothing.
template <class Layer>
Layer shard(Layer layer) {
  detail::shard_module(layer);
  return layer;
}

}  // namespace mezzo
