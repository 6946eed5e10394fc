// Loaders of numbers, and ranks that share them within one process.
#pragma once

#include <torch/torch.h>

#include "data/rank_noise.h"
#include "mezzo/data.h"

namespace mezzo::test {

using detail::Indices;
using torch::data::DataLoaderOptions;
using torch::data::samplers::RandomSampler;
using torch::data::samplers::SequentialSampler;
using Batches = std::vector<Indices>;

/// Each example is its own index.
struct Numbers : torch::data::Dataset<Numbers, size_t> {
  explicit Numbers(size_t examples) : count(examples) {}
  size_t get(size_t index) override { return index; }
  std::optional<size_t> size() const override { return count; }
  size_t count;
};

/// Ranks that run one after another. The later ones replay what rank 0 said.
class RanksInTurn {
 public:
  explicit RanksInTurn(size_t count) : count_(count) {}
  RanksInTurn(const RanksInTurn&) = delete;
  RanksInTurn& operator=(const RanksInTurn&) = delete;
  ~RanksInTurn() { detail::data::stop_watching_seeds(); }

  template <class Sampler>
  auto loader(size_t rank, size_t examples, Sampler&& sampler, DataLoaderOptions options) {
    auto from_first_rank = [this, rank, heard = size_t{0}](const Indices& own) mutable {
      if (rank == 0) said_.push_back(own);
      return said_.at(heard++);
    };
    return detail::make_shared_loader(Numbers(examples), std::forward<Sampler>(sampler), options,
                                      {rank, count_, from_first_rank});
  }

  size_t messages() const { return said_.size(); }

 private:
  size_t count_;
  Batches said_;
};

template <class Loader>
Batches pass_over(Loader& loader) {
  Batches batches;
  for (const Indices& batch : *loader) batches.push_back(batch);
  return batches;
}

}  // namespace mezzo::test
