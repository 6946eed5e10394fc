#include "data/rank_noise.h"

#include <ATen/record_function.h>

#include <memory>
#include <mutex>
#include <utility>

#include "distributed/request.h"
#include "torch_compat/generators.h"

namespace mezzo::detail::data {
namespace {

/// The top bits of every seed that is made here, which tell it from one of the program's.
constexpr uint64_t kSeedMark = 0x6d7a;
constexpr int kSeedMarkShift = 48;

bool is_ranks_own(uint64_t seed) { return seed >> kSeedMarkShift == kSeedMark; }

uint64_t ranks_own_seed(uint64_t seed, size_t rank) {
  const uint64_t mixed = distributed::digest(distributed::digest(0, static_cast<int64_t>(seed)),
                                             static_cast<int64_t>(rank));
  return kSeedMark << kSeedMarkShift | (mixed & ((uint64_t{1} << kSeedMarkShift) - 1));
}

struct SeedWatch {
  at::CallbackHandle handle = at::INVALID_CALLBACK_HANDLE;
  c10::Device device = c10::kCPU;
  size_t rank = 0;
};
thread_local SeedWatch seed_watch;

// LibTorch has no hook on seeding, so this runs before each op.
std::unique_ptr<at::ObserverContext> claim_new_seeds(const at::RecordFunction& /*op*/) {
  // A thread that has only inherited the callback knows no rank.
  if (seed_watch.handle == at::INVALID_CALLBACK_HANDLE) return nullptr;
  for (at::Generator& generator : compat::default_generators(seed_watch.device)) {
    const uint64_t seed = generator.current_seed();
    if (is_ranks_own(seed)) continue;
    const std::lock_guard lock(generator.mutex());
    generator.set_current_seed(ranks_own_seed(seed, seed_watch.rank));
  }
  return nullptr;
}

}  // namespace

void RankNoise::begin_pass(GeneratorStates states, uint64_t seed, uint64_t first_ranks_digest) {
  // The program is still training on an earlier pass, or is inside another loader's.
  if (is_ranks_own(seed)) return;
  own_states_ = std::move(states);
  if (digest_of_states(own_states_) == first_ranks_digest) own_states_.clear();
}

void RankNoise::end_pass(c10::Device device, const GeneratorStates& first_ranks) {
  if (own_states_.empty()) return set_generator_states(device, first_ranks);
  if (draws_own_noise()) set_generator_states(device, own_states_);
}

void seed_for_batch(c10::Device device, size_t rank, uint64_t pass_seed, uint64_t place) {
  const uint64_t seed =
      ranks_own_seed(distributed::digest(pass_seed, static_cast<int64_t>(place)), rank);
  for (at::Generator& generator : compat::default_generators(device)) {
    const std::lock_guard lock(generator.mutex());
    generator.set_current_seed(seed);
  }
  stop_watching_seeds();
  seed_watch = {
      at::addThreadLocalCallback(
          at::RecordFunctionCallback(claim_new_seeds).scopes({at::RecordScope::FUNCTION})),
      device, rank};
}

bool draws_own_noise() { return is_ranks_own(current_seed()); }

void stop_watching_seeds() {
  if (seed_watch.handle == at::INVALID_CALLBACK_HANDLE) return;
  at::removeCallback(seed_watch.handle);
  seed_watch = {};
}

}  // namespace mezzo::detail::data
