// A data loader that gives each rank its share of every pass over the data.
#pragma once

#include <torch/data/dataloader.h>
#include <torch/data/samplers.h>

#include <functional>
#include <memory>
#include <optional>
#include <type_traits>
#include <utility>

#include "mezzo/batch_dealer.h"
#include "mezzo/error.h"
#include "mezzo/ranks.h"

// Samplers are moved, as in LibTorch's loader, though its own can only be copied.
// NOLINTBEGIN(performance-unnecessary-value-param)
namespace mezzo {
namespace detail {

/// LibTorch's `begin()` is not virtual, and its iterator does not report that it is dropped.
template <class Batch>
struct WatchesIterators {
  virtual ~WatchesIterators() = default;
  virtual torch::data::Iterator<Batch> watched_begin() = 0;
};

/// It derives from LibTorch's loader so that a program that names that type still compiles.
template <class Dataset, class Sampler>
class SharedLoader final : public torch::data::StatelessDataLoader<Dataset, Sampler>,
                           public WatchesIterators<typename Dataset::BatchType> {
  using Batch = typename Dataset::BatchType;

 public:
  /// The base class keeps its sampler private, so it gets one that is never used.
  SharedLoader(Dataset dataset, std::unique_ptr<BatchDealer> dealer, Sampler unused,
               torch::data::DataLoaderOptions options)
      : torch::data::StatelessDataLoader<Dataset, Sampler>(std::move(dataset), std::move(unused),
                                                           options),
        dealer_(std::move(dealer)) {}

  torch::data::Iterator<Batch> watched_begin() override {
    // An iterator fetches nothing until it is used, so this one only starts the pass.
    this->begin();
    const std::shared_ptr<void> watch(nullptr, [leave = std::move(leave_pass_)](void* /*none*/) {
      if (leave) leave();
    });
    return torch::data::Iterator<Batch>(std::make_unique<torch::data::detail::ValidIterator<Batch>>(
        [this, watch] { return this->next(); }));
  }

 private:
  using Base = torch::data::DataLoaderBase<Dataset, Batch, Indices>;
  using Result = typename Base::Result;
  using Sequencer = torch::data::detail::sequencers::Sequencer<Result>;

  /// With workers, only the sequencer sees when the program takes a batch.
  struct WatchedSequencer final : Sequencer {
    explicit WatchedSequencer(SharedLoader& own) : loader(own), inner(own.new_sequencer()) {}

    std::optional<Result> next(typename Sequencer::ResultProducer next_result) override {
      if (loader.dealer_->before_batch()) {
        loader.shuttle_.drain();
        loader.sequence_number_ = 0;
        inner = loader.new_sequencer();
        loader.prefetch();
      }
      std::optional<Result> result = inner->next(std::move(next_result));
      loader.dealer_->after_batch(result.has_value());
      return result;
    }

    SharedLoader& loader;
    std::unique_ptr<Sequencer> inner;
  };

  void reset() override {
    leave_pass_ = dealer_->begin_pass();
    Base::reset();  // NOLINT(bugprone-parent-virtual-call)
    this->sequencer_ = std::make_unique<WatchedSequencer>(*this);
  }

  std::optional<Indices> get_batch_request() override {
    if (this->options_.workers > 0) return dealer_->next_request();
    dealer_->before_batch();
    std::optional<Indices> request = dealer_->next_request();
    dealer_->after_batch(request.has_value());
    return request;
  }

  std::unique_ptr<BatchDealer> dealer_;
  std::function<void()> leave_pass_;
};

template <class Dataset, class Batch, class Request>
std::true_type is_loader(const torch::data::DataLoaderBase<Dataset, Batch, Request>*);
std::false_type is_loader(const void*);

template <class Loader>
class WatchedPass {
 public:
  explicit WatchedPass(Loader& loader) : loader_(loader) {}

  auto begin() const {
    auto* shared = dynamic_cast<WatchesIterators<typename Loader::BatchType>*>(&loader_);
    return shared != nullptr ? shared->watched_begin() : loader_.begin();
  }
  auto end() const { return loader_.end(); }

 private:
  Loader& loader_;
};

template <class Dataset, class Sampler>
using LoaderPointer = std::unique_ptr<torch::data::StatelessDataLoader<Dataset, Sampler>>;

template <class Dataset, class Sampler>
LoaderPointer<Dataset, Sampler> make_shared_loader(Dataset dataset, Sampler sampler,
                                                   torch::data::DataLoaderOptions options,
                                                   Seat seat) {
  const auto own = std::make_shared<Sampler>(std::move(sampler));
  auto dealer = make_batch_dealer(
      dataset.size().value_or(0),
      {[own] { own->reset(); }, [own](size_t batch_size) { return own->next(batch_size); },
       std::is_same_v<Sampler, torch::data::samplers::RandomSampler> ||
           std::is_same_v<Sampler, torch::data::samplers::SequentialSampler>},
      options, std::move(seat));
  return std::make_unique<SharedLoader<Dataset, Sampler>>(
      // NOLINTNEXTLINE(bugprone-use-after-move)
      std::move(dataset), std::move(dealer), std::move(sampler), options);
}

}  // namespace detail

/// `torch::data::make_data_loader`, with the same type of result, and on one rank the same batches.
/// On N ranks, each gets one Nth of what rank 0 would get alone with batches N times as large. All
/// get equally many batches of equal sizes: unless `drop_last` is set, the last is padded from the
/// start of the pass. Every rank must iterate it, on the thread that trains.
///
/// During a pass each rank draws its own random numbers. The position is saved with the optimizer.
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

/// The batches of `loader`, for a pass that may be left early, as by `break`. When the iterator is
/// dropped, the ranks draw alike again, as they do at the end of a pass. Every rank must leave at
/// the same batch. A template may give it any other range, which comes back as it is.
template <class Range>
decltype(auto) batches_of(Range&& loader) {
  if constexpr (decltype(detail::is_loader(std::addressof(loader)))::value) {
    return detail::WatchedPass<std::remove_reference_t<Range>>(loader);
  } else {
    return static_cast<Range>(std::forward<Range>(loader));
  }
}

}  // namespace mezzo
// NOLINTEND(performance-unnecessary-value-param)
