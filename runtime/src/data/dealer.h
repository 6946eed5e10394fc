#pragma once

#include <memory>

#include "data/context.h"
#include "mezzo/batch_dealer.h"

namespace mezzo::detail::data {

/// `context` must be a root. The dealer keeps it alive.
std::unique_ptr<BatchDealer> make_dealer(Context& context, size_t examples, ErasedSampler sampler,
                                         const torch::data::DataLoaderOptions& options, Seat seat);

}  // namespace mezzo::detail::data
