#include "data/global_batches.h"

#include <algorithm>
#include <utility>

namespace mezzo::detail::data {

void GlobalBatches::reset() {
  sampler_.reset();
  peeked_.reset();
  surplus_.clear();
}

const Indices& GlobalBatches::peek() {
  if (peeked_) return *peeked_;
  Indices global = std::exchange(surplus_, {});
  size_t wanted = ranks_ * batch_size() - std::min(global.size(), ranks_ * batch_size());
  while (wanted > 0) {
    const size_t count = std::min(wanted, batch_size());
    const std::optional<Indices> batch = sampler_.next(count);
    if (!batch) break;
    global.insert(global.end(), batch->begin(), batch->end());
    wanted -= count;
  }
  return peeked_.emplace(std::move(global));
}

Indices GlobalBatches::next() {
  peek();
  return *std::exchange(peeked_, std::nullopt);
}

bool GlobalBatches::ends_pass(const Indices& global) const {
  return global.empty() || (options_.drop_last() && global.size() < ranks_ * batch_size());
}

bool GlobalBatches::starts_like(const Position& position) {
  if (position.examples == 0) return true;
  const Indices &here = peek(), &saved = position.first_indices;
  const auto [mine, theirs] = std::mismatch(here.begin(), here.end(), saved.begin(), saved.end());
  return mine == here.end() || theirs == saved.end();
}

void GlobalBatches::skip(uint64_t examples, const std::function<void(Indices)>& skipped) {
  while (examples > 0 && !ends_pass(peek())) {
    Indices global = next();
    if (global.size() > examples) {
      surplus_.assign(global.begin() + static_cast<ptrdiff_t>(examples), global.end());
      global.resize(examples);
    }
    examples -= global.size();
    skipped(std::move(global));
  }
}

}  // namespace mezzo::detail::data
