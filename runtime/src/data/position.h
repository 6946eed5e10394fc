// Note [Resuming a pass]
// A loader's position is the generator's state from which its pass was shuffled, and the number of
// examples that have been trained on. A resumed loader shuffles again and passes over that many, so
// the batch size, the workers and the rank count may all change.
//
// Programs that were written without this resume in their own ways, which must stay right:
// - One skips the batches that it has done. It is known by taking more batches without training
//   than it ever did before, and then gets the pass from the start.
// - One has a sampler with state of its own. Its first indices differ, and it is left alone.
// - One ends each epoch after a fixed number of steps. A pass is over where the last one was left.
// - One reads a batch ahead, which does not count as trained on.
#pragma once

#include <cstdint>
#include <vector>

#include "data/generators.h"

namespace mezzo::detail::data {

/// How a program uses a loader, as learned from its passes so far.
struct Habits {
  /// The most batches that it has taken between two backward passes. 0 until there have been two.
  uint64_t stride = 0;
  /// The batches that it took before the first backward pass of a pass.
  uint64_t lead = 1;
  bool reads_ahead = false;
  /// The examples after which it left the last pass, or 0 if it did not.
  uint64_t left_at = 0;
  /// Whether it makes a new loader for each pass.
  bool remakes_loader = false;
  /// Whether it trains on batches when their pass is over, as on collected ones.
  bool trains_after_pass = false;

  /// The most batches that it takes at the start of a pass, unless it is skipping them.
  uint64_t patience() const { return stride > 0 ? stride + (reads_ahead ? 1 : 0) : lead; }
};

struct Position {
  /// The CPU's generator before the shuffle, and its seed.
  Words start;
  uint64_t seed = 0;
  /// See Note [Each rank's noise].
  uint64_t noise_seed = 0;
  std::vector<size_t> first_indices;
  /// Those of all ranks together.
  uint64_t examples = 0;
  bool is_over = true;
  Habits habits;
};

/// Follows the position through a pass. Each `now` is a count of the program's training calls.
class PassTracker {
 public:
  void begin(Position position, int64_t now);
  /// The program is about to take a batch.
  void catch_up(int64_t now);
  /// It has taken one, whose global batch has these indices.
  void count_batch(const std::vector<size_t>& indices);
  void count_end() { position_.is_over = true; }
  void note_training_after_pass() { position_.habits.trains_after_pass = true; }
  /// The batches that it has taken count as the pass's first `examples`.
  void rewind(uint64_t examples) {
    taken_ = examples;
    was_rewound_ = true;
  }

  /// What a resumed run starts from.
  Position position(int64_t now);
  /// The habits that the next pass starts with.
  Habits habits_so_far(int64_t now);

  const Habits& habits() const { return position_.habits; }
  uint64_t noise_seed() const { return position_.noise_seed; }
  uint64_t examples_taken() const { return taken_; }
  uint64_t untrained_batches() const { return untrained_; }
  bool was_rewound() const { return was_rewound_; }
  bool has_trained() const { return has_trained_; }
  bool has_ever_trained() const { return has_ever_trained_; }
  bool has_begun() const { return !position_.start.empty(); }

 private:
  Position position_;
  uint64_t taken_ = 0;
  uint64_t taken_before_last_ = 0;
  uint64_t untrained_ = 0;
  int64_t seen_ = 0;
  bool was_rewound_ = false;
  bool has_trained_ = false;
  bool has_ever_trained_ = false;
};

}  // namespace mezzo::detail::data
