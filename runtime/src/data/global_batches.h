// Draws global batches from a sampler: one of its batches for each rank.
#pragma once

#include <optional>
#include <vector>

#include "data/position.h"
#include "mezzo/batch_dealer.h"

namespace mezzo::detail::data {

class GlobalBatches {
 public:
  GlobalBatches(ErasedSampler sampler, const torch::data::DataLoaderOptions& options, size_t ranks)
      : sampler_(std::move(sampler)), options_(options), ranks_(ranks) {}

  bool is_stock() const { return sampler_.is_stock; }
  size_t batch_size() const { return options_.batch_size(); }

  void reset();
  Indices next();
  /// What next() will return.
  const Indices& peek();
  bool ends_pass(const Indices& global) const;

  /// Right after reset(): whether the pass starts as that of `position` did.
  bool starts_like(const Position& position);
  /// Passes over that many examples, or all that there are. `skipped` gets each batch of them.
  void skip(uint64_t examples, const std::function<void(Indices)>& skipped);

 private:
  ErasedSampler sampler_;
  torch::data::DataLoaderOptions options_;
  size_t ranks_;
  std::optional<Indices> peeked_;
  /// The rest of a batch that was partly skipped.
  Indices surplus_;
};

}  // namespace mezzo::detail::data
