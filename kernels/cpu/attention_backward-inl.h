// The backward pass. It has no guard, since it is compiled once for each target.
#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "cpu/attention_blocks.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE::attention_loops {

struct BackwardTensors {
  Input output_gradient;
  Input output;
  Strided<const float> logsumexp;
  Gradients gradients;
};

/// Where blocks of queries add up the gradients of a head's keys and values.
struct HeadSums {
  float* keys;
  float* values;

  static int64_t size(const Problem& problem) {
    return 2 * round_up(problem.keys, kRowStep) * pitch_of(problem);
  }

  HeadSums(const Problem& problem, float* memory)
      : keys(memory), values(memory + size(problem) / 2) {}
};

/// One thread's state.
class Backward {
 public:
  Backward(const Problem& problem, const BackwardTensors& tensors)
      : problem_(problem), tensors_(tensors) {}

  /// Writes the gradient of the queries in blocks [begin, end), which share their keys.
  HWY_NOINLINE void run(int64_t begin, int64_t end, const HeadSums& head_sums) {
    std::fill_n(head_sums.keys, HeadSums::size(problem_), 0.0F);
    for (int64_t index = begin; index < end; ++index) {
      const Block block = query_block(problem_, index);
      pack(block);
      std::fill_n(sums_.at(), pitch_ * kBlock, 0.0F);
      add_tiles(block, head_sums);
      transpose(sums_.at(), kBlock, problem_.head_size, block.count, rows_.at(), pitch_);
      unpack_rows(problem_, rows_.at(), problem_.scale, tensors_.gradients.query, block);
    }
  }

 private:
  void pack(const Block& block) {
    if (head_.pack(problem_, block)) {
      pair_rows(head_.keys.at(), head_.rows, pitch_, paired_keys_.at());
    }
    queries_.pack(problem_, problem_.query, block);
    gradients_.pack(problem_, tensors_.output_gradient, block);
    outputs_.pack(problem_, tensors_.output, block);
    pair_rows(queries_.rows.at(), block.count, pitch_, paired_queries_.at());
    pair_rows(gradients_.rows.at(), block.count, pitch_, paired_gradients_.at());
    for (int64_t row = 0; row < width_of(block); ++row) {
      logsumexp_[row] = row < block.count ? *row_of(tensors_.logsumexp, block, row) : kInfinity;
    }
    for (int64_t lane = 0; lane < block.count; lane += kLanes) {
      Values sum = hn::Zero(Floats());
      for (int64_t pair = 0; pair < count_of(problem_.head_size, 2); ++pair) {
        sum = add_dot(hn::Load(Pairs(), outputs_.lanes.at(pair * kBlock + lane)),
                      hn::Load(Pairs(), gradients_.lanes.at(pair * kBlock + lane)), sum);
      }
      Vector().store(sum, means_ + lane);
    }
  }

  void add_tiles(const Block& block, const HeadSums& head_sums) {
    float bound = score_bound(problem_, head_, block, queries_);
    float lowest = kInfinity;
    for (int64_t row = 0; row < block.count; ++row) {
      lowest = std::min(lowest, logsumexp_[row]);
      if (!std::isfinite(means_[row]) || !std::isfinite(logsumexp_[row])) bound = kInfinity;
    }
    for (int64_t key = 0; key < end_of_keys(problem_, block); key += kBlock) {
      const Tile tile(problem_, block, key);
      mask_.read(tile);
      if (!is_hidden(mask_.highest() + bound, lowest)) add_tile(tile, head_sums);
    }
  }

  HWY_NOINLINE void add_tile(const Tile& tile, const HeadSums& head_sums) {
    dot_keys_with_queries(problem_, tile, head_.keys.at(), queries_, dots_.at());
    dot_keys_with_queries(problem_, tile, head_.values.at(), gradients_, weight_gradients_.at());
    const float* addends = mask_.addends(tile);
    for (int64_t lane = 0; lane < tile.queries.count; lane += kLanes) weigh(tile, addends, lane);
    sum_over_queries(problem_, tile, weights_.at(), paired_gradients_.at(), head_sums.values);
    sum_over_queries(problem_, tile, score_gradients_.at(), paired_queries_.at(), head_sums.keys);
    sum_over_keys(problem_, tile, paired_keys_.at(), paired_score_gradients_.at(), sums_.at());
  }

  /// Recomputes the weights, and takes their gradients back through the softmax.
  HWY_INLINE void weigh(const Tile& tile, const float* addends, int64_t lane) {
    const Scorer scorer(problem_, tile, dots_.at(), addends, lane);
    const Values logsumexp = Vector().load(logsumexp_ + lane);
    const Values means = Vector().load(means_ + lane);
    const float* weight_gradients = weight_gradients_.at(lane);
    Pair* weights = weights_.at(lane / 2);
    Pair* score_gradients = score_gradients_.at(lane / 2);
    Pair* paired = paired_score_gradients_.at(lane);
    for (int64_t first = 0, keys = tile.padded_keys(); first < keys; first += 2) {
      hn::Vec<HalfPairs> rounded[2];
      HWY_UNROLL(2)
      for (int64_t i = 0; i < 2; ++i) {
        const int64_t key = first + i;
        // Another kernel's logsumexp may have been rounded to less than a score.
        const Values excess = hn::Sub(scorer(key), logsumexp);
        const Values weight =
            exp_of_negatives(hn::IfThenZeroElse(hn::Gt(excess, hn::Zero(Floats())), excess));
        const Values centered = hn::Sub(Vector().load(weight_gradients + key * kBlock), means);
        rounded[i] = to_bf16(hn::Mul(weight, centered));
        hn::Store(to_bf16(weight), HalfPairs(), weights + key * (kBlock / 2));
        hn::Store(rounded[i], HalfPairs(), score_gradients + key * (kBlock / 2));
      }
      hn::Store(pair_up(rounded[0], rounded[1]), Pairs(), paired + first / 2 * kBlock);
    }
  }

  alignas(64) float logsumexp_[kBlock];
  alignas(64) float means_[kBlock];  ///< Of each query's weight gradients, by weight.
  const Problem& problem_;
  const BackwardTensors& tensors_;
  int64_t pitch_ = pitch_of(problem_);
  PackedHead head_{problem_};
  Scratch<Pair> paired_keys_{head_.rows / 2 * pitch_};
  PackedQueries queries_{pitch_};
  PackedQueries outputs_{pitch_};
  PackedQueries gradients_{pitch_};  ///< Of the output.
  Scratch<Pair> paired_queries_{kBlock / 2 * pitch_};
  Scratch<Pair> paired_gradients_{kBlock / 2 * pitch_};
  MaskTile mask_{problem_.mask};
  Scratch<float> dots_{kBlock * kBlock};
  Scratch<float> weight_gradients_{kBlock * kBlock};
  Scratch<Pair> weights_{kBlock * kBlock / 2};
  Scratch<Pair> score_gradients_{kBlock * kBlock / 2};
  Scratch<Pair> paired_score_gradients_{kBlock / 2 * kBlock};
  Scratch<float> sums_{pitch_ * kBlock};  ///< The queries' gradient, with a lane for each.
  Scratch<float> rows_{kBlock * pitch_};
};

/// Adds up the `parts` HeadSums in `memory`, in order, and writes the gradients of one key head.
HWY_NOINLINE void finish_head(const Problem& problem, float* memory, int64_t parts, int64_t head,
                              const Gradients& gradients) {
  const int64_t size = HeadSums::size(problem);
  for (int64_t part = 1; part < parts; ++part) {
    for (int64_t at = 0; at < size; at += kLanes) {
      const Values addend = Vector().load(memory + part * size + at);
      Vector().store(hn::Add(Vector().load(memory + at), addend), memory + at);
    }
  }
  const HeadSums sums(problem, memory);
  const Block block = {head / problem.key_heads, head % problem.key_heads, 0, problem.keys};
  unpack_rows(problem, sums.keys, problem.scale, gradients.key, block);
  unpack_rows(problem, sums.values, 1, gradients.value, block);
}

void backward(const Problem& problem, const Input& output_gradient, const Input& output,
              const Strided<const float>& logsumexp, const Gradients& gradients,
              const ParallelFor& parallel_for) {
  const int64_t heads = problem.batch * problem.key_heads;
  if (heads == 0) return;
  const BackwardTensors tensors = {output_gradient, output, logsumexp, gradients};
  const int64_t blocks = problem.heads / problem.key_heads * count_of(problem.queries, kBlock);
  const int64_t size = HeadSums::size(problem);
  // With few heads, each one's queries are cut into parts with sums of their own. Only the shape
  // decides how, so that the order of additions is fixed.
  constexpr int64_t kWantedTasks = 16;
  constexpr int64_t kFewestBlocks = 4;
  const int64_t parts = std::min(count_of(kWantedTasks, heads), blocks / kFewestBlocks);
  if (parts <= 1) {
    return parallel_for(heads, [&](int64_t begin, int64_t end) {
      Backward pass(problem, tensors);
      const Scratch<float> sums(size);
      for (int64_t head = begin; head < end; ++head) {
        pass.run(head * blocks, (head + 1) * blocks, {problem, sums.at()});
        finish_head(problem, sums.at(), 1, head, gradients);
      }
    });
  }
  const Scratch<float> sums(heads * parts * size);
  parallel_for(heads * parts, [&](int64_t begin, int64_t end) {
    Backward pass(problem, tensors);
    for (int64_t at = begin; at < end; ++at) {
      pass.run(at * blocks / parts, (at + 1) * blocks / parts, {problem, sums.at(at * size)});
    }
  });
  parallel_for(heads, [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) {
      finish_head(problem, sums.at(head * parts * size), parts, head, gradients);
    }
  });
}

}  // namespace mezzo::kernels::HWY_NAMESPACE::attention_loops
HWY_AFTER_NAMESPACE();
