// The scores of a tile, which both passes must compute alike. It has no guard, since it is compiled
// once for each target.
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "cpu/attention_blocks.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE::attention_loops {

/// A score this far under its query's highest has a weight of exactly 0.
inline constexpr float kNegligible = -100;

/// The visible keys and values of one head, packed.
struct PackedHead {
  int64_t rows;
  Scratch<Pair> keys;
  Scratch<Pair> values;
  /// Known only if there is a mask. It is not finite if any key or value is not.
  float largest_key = 0;
  int64_t index = -1;

  explicit PackedHead(const Problem& problem)
      : rows(round_up(visible_keys(problem), kRowStep)),
        keys(rows * pitch_of(problem) / 2),
        values(rows * pitch_of(problem) / 2) {}

  /// Returns false if it already holds the head that `queries` attend to.
  bool pack(const Problem& problem, const Block& queries) {
    const int64_t head = queries.head / (problem.heads / problem.key_heads);
    if (index == queries.batch * problem.key_heads + head) return false;
    index = queries.batch * problem.key_heads + head;
    const Block block = {queries.batch, head, 0, visible_keys(problem)};
    pack_rows(problem, problem.key, block, rows, keys.at());
    pack_rows(problem, problem.value, block, rows, values.at());
    if (problem.mask.data != nullptr) {
      const bool is_finite = std::isfinite(largest_magnitude(values.at(), rows, pitch_of(problem)));
      largest_key = is_finite ? largest_magnitude(keys.at(), rows, pitch_of(problem)) : kInfinity;
    }
    return true;
  }
};

/// More than any score before the mask. It is not finite if an input is not, and then no tile is
/// skipped, so that a mask cannot hide an overflow.
inline float score_bound(const Problem& problem, const PackedHead& head, const Block& block,
                         const PackedQueries& queries) {
  if (problem.mask.data == nullptr) return kInfinity;
  const float largest_query = largest_magnitude(queries.rows.at(), block.count, pitch_of(problem));
  const float dot = largest_query * head.largest_key * static_cast<float>(problem.head_size);
  return 2 * dot * std::abs(problem.scale);
}

/// Whether scores up to `highest` weigh nothing for queries that each have one of `lowest` or more.
/// A finite mask hides nothing by itself: it may be just as low for all of a query's keys.
inline bool is_hidden(float highest, float lowest) {
  return highest == -kInfinity || highest - lowest < kNegligible;
}

/// Turns the dot products of one vector of queries into scores.
class Scorer {
 public:
  HWY_INLINE Scorer(const Problem& problem, const Tile& tile, const float* dots,
                    const float* addends, int64_t lane)
      : scale_(Vector().all(problem.scale)),
        dots_(dots + lane),
        addends_(addends == nullptr ? nullptr : addends + lane),
        keys_(tile.keys),
        first_query_(problem.is_causal ? tile.queries.begin + lane - tile.first_key : kBlock),
        seen_by_all_(std::min(keys_, first_query_ + 1)) {}

  HWY_INLINE Values operator()(int64_t key) const {
    Values scores = hn::Mul(Vector().load(dots_ + key * kBlock), scale_);
    if (addends_ != nullptr) scores = hn::Add(scores, Vector().load(addends_ + key * kBlock));
    if (HWY_LIKELY(key < seen_by_all_)) return scores;
    const int64_t blind = key < keys_ ? std::min(key - first_query_, kLanes) : kLanes;
    return hn::IfThenElse(hn::FirstN(Floats(), blind), Vector().all(-kInfinity), scores);
  }

 private:
  Values scale_;
  const float* dots_;
  const float* addends_;
  int64_t keys_;
  int64_t first_query_;  ///< Counted from the tile's first key.
  int64_t seen_by_all_;
};

}  // namespace mezzo::kernels::HWY_NAMESPACE::attention_loops
HWY_AFTER_NAMESPACE();
