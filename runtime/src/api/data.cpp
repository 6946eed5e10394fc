#include "api/context.h"
#include "data/dealer.h"
#include "mezzo/batch_dealer.h"

namespace mezzo::detail {

std::unique_ptr<BatchDealer> make_batch_dealer(size_t examples, ErasedSampler sampler,
                                               const torch::data::DataLoaderOptions& options,
                                               Seat seat) {
  return data::make_dealer(default_context(), examples, std::move(sampler), options,
                           std::move(seat));
}

}  // namespace mezzo::detail
