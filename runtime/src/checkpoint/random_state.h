// The default generators: the CPU's, and those of the CUDA devices that the weights are on.
#pragma once

#include <ATen/core/Generator.h>

#include <utility>
#include <vector>

#include "checkpoint/context.h"
#include "checkpoint/manifest.h"
#include "checkpoint/named_weights.h"
#include "checkpoint/tensors.h"

namespace mezzo::detail::checkpoint {

/// Gathers the states of every rank, so all ranks must call it.
std::vector<RandomRecord> store_random_state(Context& context, const Weights& weights,
                                             TensorList& list);

/// Reads and checks new states, and changes nothing until they are applied.
class RandomUpdate {
 public:
  /// Devices are matched in the order in which `weights` first use them, and not by index.
  RandomUpdate(const Weights& weights, const RandomRecord& saved, TensorReader& reader);
  void apply();

 private:
  std::vector<std::pair<at::Generator, at::Tensor>> states_;
};

}  // namespace mezzo::detail::checkpoint
