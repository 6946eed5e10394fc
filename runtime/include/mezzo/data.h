// A data loader that gives each rank its share of every pass over the data.
#pragma once

#include <torch/data/dataloader.h>
#include <torch/data/samplers.h>

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "mezzo/error.h"
#include "mezzo/export.h"
#include "mezzo/ranks.h"

// Samplers are moved, as in LibTorch's loader, though its own can only be copied.
// NOLINTBEGIN(performance-unnecessary-value-param)
namespace mezzo {
namespace detail {

using Indices = std::vector<size_t>;

/// A rank's place in its job.
struct Seat {
  size_t rank;
  size_t count;
  /// Returns what rank 0 passed. All ranks call it.
  std::function<Indices(const Indices&)> from_first_rank;
};

MEZZO_API Indices indices_of_first_rank(const Indices& own);

/// Takes one batch for each rank from a sampler, and cuts that global batch into equal shares. Rank
/// 0's sampler decides, since no seed could make every kind of sampler agree. The other ranks'
/// samplers run too, so that generators that were in step stay so.
template <class Sampler>
class BatchDealer {
 public:
  BatchDealer(Sampler sampler, const torch::data::DataLoaderOptions& options, Seat seat)
      : sampler_(std::move(sampler)), options_(options), seat_(std::move(seat)) {}

  /// Starts a pass over a dataset of this size.
  void reset(size_t examples) {
    if (const size_t theirs = seat_.from_first_rank({examples}).front(); theirs != examples) {
      throw Error(c10::str("rank ", seat_.rank, "'s dataset has ", examples, " examples, but rank ",
                           "0's has ", theirs, ". mezzo::make_data_loader shares out one dataset; ",
                           "if each rank has its own, use torch::data::make_data_loader."));
    }
    sampler_.reset();
    batches_.clear();
    first_batch_.clear();
  }

  std::optional<Indices> next() {
    if (batches_.empty()) agree_on_batches();
    const Indices& global = batches_.front();
    if (ends_pass(global)) {
      if (first_batch_.empty() && global.size() >= options_.batch_size()) refuse_empty_pass(global);
      return std::nullopt;
    }
    if (first_batch_.empty()) first_batch_ = global;
    Indices share((global.size() + seat_.count - 1) / seat_.count);
    for (size_t i = 0, at = seat_.rank * share.size(); i < share.size(); ++i, ++at) {
      share[i] = at < global.size() ? global[at]
                                    : first_batch_[(at - global.size()) % first_batch_.size()];
    }
    batches_.pop_front();
    return share;
  }

 private:
  /// Each agreement makes the ranks wait for one another. A program's own sampler may follow the
  /// training or never end, so it is not read ahead.
  static constexpr size_t kIndicesAtOnce =
      std::is_same_v<Sampler, torch::data::samplers::RandomSampler> ||
              std::is_same_v<Sampler, torch::data::samplers::SequentialSampler>
          ? 16384
          : 1;

  bool ends_pass(const Indices& global) const {
    return global.empty() ||
           (options_.drop_last() && global.size() < seat_.count * options_.batch_size());
  }

  Indices draw_global_batch() {
    Indices global;
    for (size_t rank = 0; rank < seat_.count; ++rank) {
      const std::optional<Indices> batch = sampler_.next(options_.batch_size());
      if (!batch) break;
      global.insert(global.end(), batch->begin(), batch->end());
    }
    return global;
  }

  void agree_on_batches() {
    Indices message;  // Each global batch's size, then its indices.
    while (message.size() < kIndicesAtOnce) {
      const Indices global = draw_global_batch();
      message.push_back(global.size());
      message.insert(message.end(), global.begin(), global.end());
      if (ends_pass(global)) break;
    }
    message = seat_.from_first_rank(message);
    for (const size_t* at = message.data(); at != message.data() + message.size(); at += 1 + *at) {
      batches_.emplace_back(at + 1, at + 1 + *at);
    }
  }

  [[noreturn]] void refuse_empty_pass(const Indices& global) const {
    throw Error(c10::str("with drop_last, ", global.size(), " examples do not make one batch of ",
                         options_.batch_size(), " for each of ", seat_.count,
                         " ranks. Use smaller batches or fewer ranks."));
  }

  Sampler sampler_;
  torch::data::DataLoaderOptions options_;
  Seat seat_;
  std::deque<Indices> batches_;
  /// A short global batch is padded from this one.
  Indices first_batch_;
};

/// It derives from LibTorch's loader so that a program that names that type still compiles.
template <class Dataset, class Sampler>
class SharedLoader final : public torch::data::StatelessDataLoader<Dataset, Sampler> {
 public:
  /// The base class keeps its sampler private, so it gets one that is never used.
  SharedLoader(Dataset dataset, size_t examples, BatchDealer<Sampler> dealer, Sampler unused,
               torch::data::DataLoaderOptions options)
      : torch::data::StatelessDataLoader<Dataset, Sampler>(std::move(dataset), std::move(unused),
                                                           options),
        examples_(examples),
        dealer_(std::move(dealer)) {}

 private:
  using Base = torch::data::DataLoaderBase<Dataset, typename Dataset::BatchType, Indices>;

  void reset() override {
    dealer_.reset(examples_);
    Base::reset();  // NOLINT(bugprone-parent-virtual-call)
  }

  std::optional<Indices> get_batch_request() override { return dealer_.next(); }

  size_t examples_;
  BatchDealer<Sampler> dealer_;
};

template <class Dataset, class Sampler>
using LoaderPointer = std::unique_ptr<torch::data::StatelessDataLoader<Dataset, Sampler>>;

template <class Dataset, class Sampler>
LoaderPointer<Dataset, Sampler> make_shared_loader(Dataset dataset, Sampler sampler,
                                                   torch::data::DataLoaderOptions options,
                                                   Seat seat) {
  const size_t examples = dataset.size().value_or(0);
  BatchDealer<Sampler> dealer(std::move(sampler), options, std::move(seat));
  return std::make_unique<SharedLoader<Dataset, Sampler>>(
      // NOLINTNEXTLINE(bugprone-use-after-move)
      std::move(dataset), examples, std::move(dealer), std::move(sampler), options);
}

}  // namespace detail

/// `torch::data::make_data_loader`, with the same type of result, and on one rank the same loader.
/// On N ranks, each gets one Nth of what rank 0 would get alone with batches N times as large. All
/// get equally many batches of equal sizes: unless `drop_last` is set, the last is padded from the
/// start of the pass. Every rank must iterate it, on the thread that trains.
template <class Dataset, class Sampler>
detail::LoaderPointer<Dataset, Sampler> make_data_loader(Dataset dataset, Sampler sampler,
                                                         torch::data::DataLoaderOptions options) {
  static_assert(!Dataset::is_stateful,
                "A stateful dataset picks its own batches, so mezzo cannot share it out. Give it "
                "this rank's part, by mezzo::rank(), and use torch::data::make_data_loader.");
  static_assert(std::is_same_v<typename Sampler::BatchRequestType, detail::Indices>,
                "This sampler gives no indices, so mezzo cannot share it out. Open this rank's "
                "part of the data, by mezzo::rank(), and use torch::data::make_data_loader.");
  static_assert(!std::is_base_of_v<torch::data::samplers::DistributedSampler<>, Sampler>,
                "A distributed sampler takes a share already. Use torch::data::make_data_loader.");
  if (world_size() == 1) {
    return torch::data::make_data_loader(std::move(dataset), std::move(sampler), options);
  }
  return detail::make_shared_loader(std::move(dataset), std::move(sampler), options,
                                    {static_cast<size_t>(rank()), static_cast<size_t>(world_size()),
                                     detail::indices_of_first_rank});
}

template <class Sampler = torch::data::samplers::RandomSampler, class Dataset>
detail::LoaderPointer<Dataset, Sampler> make_data_loader(
    Dataset dataset, torch::data::DataLoaderOptions options = {}) {
  const std::optional<size_t> size = dataset.size();
  TORCH_CHECK(size, "Expected the dataset to be sized in order to construct the Sampler");
  return mezzo::make_data_loader(std::move(dataset), Sampler(*size), options);
}

}  // namespace mezzo
// NOLINTEND(performance-unnecessary-value-param)
