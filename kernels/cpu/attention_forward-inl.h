// The forward pass. It has no guard, since it is compiled once for each target.
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "cpu/attention_blocks.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE::attention_loops {

/// One thread's state.
class Forward {
 public:
  explicit Forward(const Problem& problem) : problem_(problem) {}

  HWY_NOINLINE void run(const Block& block, const Output& output, const Strided<float>& logsumexp) {
    if (head_.pack(problem_, block)) {
      pair_rows(head_.values.at(), head_.rows, pitch_, paired_values_.at());
    }
    queries_.pack(problem_, problem_.query, block);
    std::fill_n(highest_, kBlock, -kInfinity);
    std::fill_n(totals_, kBlock, 0.0F);
    std::fill_n(sums_.at(), pitch_ * kBlock, 0.0F);
    add_tiles(block);
    finish(block, output, logsumexp);
  }

 private:
  // Tiles that look masked come last, when the scores that make them negligible are known.
  void add_tiles(const Block& block) {
    const int64_t tiles = count_of(end_of_keys(problem_, block), kBlock);
    for (int64_t index = 0; index < tiles; ++index) {
      const Tile tile(problem_, block, index * kBlock);
      mask_.read(tile);
      *highest_addends_.at(index) = mask_.highest();
      if (mask_.highest() >= kNegligible) add_tile(tile);
    }
    const float bound = score_bound(problem_, head_, block, queries_);
    const float lowest = *std::min_element(highest_, highest_ + block.count);
    for (int64_t index = 0; index < tiles; ++index) {
      const float addend = *highest_addends_.at(index);
      if (addend >= kNegligible || is_hidden(addend + bound, lowest)) continue;
      const Tile tile(problem_, block, index * kBlock);
      mask_.read(tile);
      add_tile(tile);
    }
  }

  HWY_NOINLINE void add_tile(const Tile& tile) {
    dot_keys_with_queries(problem_, tile, head_.keys.at(), queries_, scores_.at());
    const float* addends = mask_.addends(tile);
    for (int64_t lane = 0; lane < tile.queries.count; lane += kLanes) weigh(tile, addends, lane);
    sum_over_keys(problem_, tile, paired_values_.at(), weights_.at(), sums_.at());
  }

  /// One step of the running softmax. A NaN may drop out of the highest score, but not the total.
  HWY_INLINE void weigh(const Tile& tile, const float* addends, int64_t lane) {
    const Scorer scorer(problem_, tile, scores_.at(), addends, lane);
    float* scores = scores_.at(lane);
    Pair* weights = weights_.at(lane);
    const int64_t keys = round_up(tile.keys, 2);
    const Values old_highest = Vector().load(highest_ + lane);
    Values highest = old_highest;
    for (int64_t key = 0; key < keys; key += 2) {
      const Values first = scorer(key);
      const Values second = scorer(key + 1);
      Vector().store(first, scores + key * kBlock);
      Vector().store(second, scores + (key + 1) * kBlock);
      highest = hn::Max(highest, hn::Max(first, second));
    }
    Vector().store(highest, highest_ + lane);
    // Subtracting -inf from itself would give NaN.
    const Values shift = hn::IfThenZeroElse(hn::Eq(highest, Vector().all(-kInfinity)), highest);
    Values total = hn::Zero(Floats());
    for (int64_t key = 0; key < keys; key += 2) {
      const float* row = scores + key * kBlock;
      const Values first = exp_of_negatives(hn::Sub(Vector().load(row), shift));
      const Values second = exp_of_negatives(hn::Sub(Vector().load(row + kBlock), shift));
      total = hn::Add(total, hn::Add(first, second));
      hn::Store(pair_up(to_bf16(first), to_bf16(second)), Pairs(), weights + key / 2 * kBlock);
    }
    const Values decay = exp_of_negatives(hn::Sub(old_highest, shift));
    Vector().store(hn::MulAdd(Vector().load(totals_ + lane), decay, total), totals_ + lane);
    scale_sums(lane, decay);
  }

  HWY_INLINE void scale_sums(int64_t lane, Values factors) {
    float* sums = sums_.at(lane);
    for (int64_t rows = problem_.head_size; rows > 0; --rows, sums += kBlock) {
      Vector().store(hn::Mul(Vector().load(sums), factors), sums);
    }
  }

  void finish(const Block& block, const Output& output, const Strided<float>& logsumexp) {
    for (int64_t lane = 0; lane < block.count; lane += kLanes) {
      const Values totals = Vector().load(totals_ + lane);
      const auto is_masked = hn::Eq(totals, hn::Zero(Floats()));
      scale_sums(lane, hn::IfThenZeroElse(is_masked, hn::Div(Vector().all(1), totals)));
    }
    transpose(sums_.at(), kBlock, problem_.head_size, block.count, rows_.at(), pitch_);
    unpack_rows(problem_, rows_.at(), 1, output, block);
    for (int64_t row = 0; row < block.count; ++row) {
      *row_of(logsumexp, block, row) =
          totals_[row] == 0 ? 0 : highest_[row] + std::log(totals_[row]);
    }
  }

  alignas(64) float highest_[kBlock];
  alignas(64) float totals_[kBlock];
  const Problem& problem_;
  int64_t pitch_ = pitch_of(problem_);
  PackedHead head_{problem_};
  Scratch<Pair> paired_values_{head_.rows / 2 * pitch_};
  PackedQueries queries_{pitch_};
  MaskTile mask_{problem_.mask};
  Scratch<float> highest_addends_{count_of(problem_.keys, kBlock)};
  Scratch<float> scores_{kBlock * kBlock};
  Scratch<Pair> weights_{kBlock / 2 * kBlock};
  Scratch<float> sums_{pitch_ * kBlock};  ///< The output, with a lane for each query.
  Scratch<float> rows_{kBlock * pitch_};
};

void forward(const Problem& problem, const Output& output, const Strided<float>& logsumexp,
             const ParallelFor& parallel_for) {
  const int64_t blocks = problem.batch * problem.heads * count_of(problem.queries, kBlock);
  if (blocks == 0) return;
  parallel_for(blocks, [&](int64_t begin, int64_t end) {
    Forward pass(problem);
    for (int64_t at = begin; at < end; ++at) pass.run(query_block(problem, at), output, logsumexp);
  });
}

}  // namespace mezzo::kernels::HWY_NAMESPACE::attention_loops
HWY_AFTER_NAMESPACE();
