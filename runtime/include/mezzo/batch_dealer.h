// What a shared loader asks of the runtime. Programs use mezzo/data.h.
#pragma once

#include <torch/data/dataloader_options.h>

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "mezzo/export.h"

namespace mezzo::detail {

using Indices = std::vector<size_t>;

/// A rank's place in its job.
struct Seat {
  size_t rank;
  size_t count;
  /// Returns what rank 0 passed. All ranks call it.
  std::function<Indices(const Indices&)> from_first_rank;
};

MEZZO_API Indices indices_of_first_rank(const Indices& own);

/// A sampler of any type.
struct ErasedSampler {
  std::function<void()> reset;
  std::function<std::optional<Indices>(size_t batch_size)> next;
  /// Whether it is LibTorch's random or sequential one.
  bool is_stock;
};

/// Cuts each global batch into equal shares, and keeps the position in the pass.
class BatchDealer {
 public:
  BatchDealer() = default;
  BatchDealer(const BatchDealer&) = delete;
  BatchDealer& operator=(const BatchDealer&) = delete;
  virtual ~BatchDealer() = default;

  /// Returns what to call when the pass's iterator is dropped, which may outlive the dealer.
  virtual std::function<void()> begin_pass() = 0;
  /// This rank's share of the next batch to fetch. Workers fetch ahead of the program.
  virtual std::optional<Indices> next_request() = 0;
  /// The program asks for a batch. Returns whether the requests so far must be thrown away.
  virtual bool before_batch() = 0;
  /// It gets one, or else the end of the pass.
  virtual void after_batch(bool has_one) = 0;
};

MEZZO_API std::unique_ptr<BatchDealer> make_batch_dealer(
    size_t examples, ErasedSampler sampler, const torch::data::DataLoaderOptions& options,
    Seat seat);

}  // namespace mezzo::detail
