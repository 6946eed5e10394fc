#include "data/position.h"

#include <algorithm>
#include <utility>

namespace mezzo::detail::data {

void PassTracker::begin(Position position, int64_t now) {
  position_ = std::move(position);
  position_.is_over = false;
  taken_ = taken_before_last_ = position_.examples;
  untrained_ = 0;
  seen_ = now;
  has_trained_ = was_rewound_ = false;
}

void PassTracker::catch_up(int64_t now) {
  if (std::exchange(seen_, now) == now || untrained_ == 0) return;
  Habits& habits = position_.habits;
  if (has_trained_) {
    habits.stride = std::max(habits.stride, untrained_);
    habits.reads_ahead = habits.lead == habits.stride + 1;
  } else if (!was_rewound_) {
    habits.lead = untrained_;
  }
  has_trained_ = has_ever_trained_ = true;
  untrained_ = 0;
  position_.examples = habits.reads_ahead ? taken_before_last_ : taken_;
}

void PassTracker::count_batch(const std::vector<size_t>& indices) {
  constexpr size_t kFirstIndices = 16;
  if (position_.first_indices.empty()) {
    position_.first_indices = indices;
    position_.first_indices.resize(std::min(indices.size(), kFirstIndices));
  }
  taken_before_last_ = std::exchange(taken_, taken_ + indices.size());
  ++untrained_;
}

Position PassTracker::position(int64_t now) {
  catch_up(now);
  Position saved = position_;
  saved.is_over |= saved.examples > 0 && saved.examples == saved.habits.left_at;
  return saved;
}

Habits PassTracker::habits_so_far(int64_t now) {
  catch_up(now);
  Habits habits = position_.habits;
  if (has_trained_) habits.left_at = position_.is_over ? 0 : position_.examples;
  return habits;
}

}  // namespace mezzo::detail::data
