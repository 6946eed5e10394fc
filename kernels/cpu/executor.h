#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "common/backend_on.h"
#include "common/square_sums.h"
#include "common/tally.h"
#include "cpu/chunks.h"
#include "cpu/tiles.h"
#include "mezzo/kernels/cpu.h"

namespace mezzo::kernels::cpu {

/// Runs operations chunk by chunk on the caller's threads. `Loops` walks one chunk:
///   for_each(op, item, begin, end)      applies the formula;
///   measure(op, item, begin, end)       also returns the sum of the squares of its values;
///   measure_pair(op, item, begin, end)  does so for a formula that yields two.
/// For a matrix, it has the for_each_row() of row_loops-inl.h.
template <typename Loops>
class Executor {
 public:
  explicit Executor(ParallelFor parallel_for) : parallel_for_(std::move(parallel_for)) {}

  template <typename Op, typename Item>
  void for_each(Op op, const std::vector<Item>& items) const {
    if (!op.prepare()) return;
    const std::vector<Chunk> chunks = split_into_chunks(items);
    visit_chunks(chunks, parallel_for_, [&](size_t index) {
      const Chunk& chunk = chunks[index];
      Loops::for_each(op, items[chunk.item], chunk.begin, chunk.end);
    });
  }

  template <typename Op>
  void measure(Op op, const std::vector<GradientItem>& items, double max_norm,
               GradientSummary* summary) const {
    std::vector<double> sums(items.size());
    measure_each(op, items, sums.data());
    Tally tally = empty_tally();
    for (size_t item = 0; item < items.size(); ++item) {
      tally = merge(tally, close_item(items[item], static_cast<int32_t>(item), sums[item]));
    }
    if (summary != nullptr) *summary = summarize(tally, max_norm);
  }

  template <typename Op>
  void measure_each(Op op, const std::vector<GradientItem>& items, double* sums) const {
    std::fill_n(sums, items.size(), 0);
    if (!op.prepare()) return;
    const std::vector<Chunk> chunks = split_into_chunks(items);
    std::vector<double> chunk_sums(chunks.size());
    visit_chunks(chunks, parallel_for_, [&](size_t index) {
      const Chunk& chunk = chunks[index];
      chunk_sums[index] = Loops::measure(op, items[chunk.item], chunk.begin, chunk.end);
    });
    for (size_t index = 0; index < chunks.size(); ++index) {
      sums[chunks[index].item] += chunk_sums[index];
    }
  }

  template <typename Op, typename Item>
  void measure_pairs(Op op, const std::vector<Item>& items, double* sums) const {
    std::fill_n(sums, 2 * items.size(), 0);
    if (!op.prepare()) return;
    const std::vector<Chunk> chunks = split_into_chunks(items);
    std::vector<SquareSums> chunk_sums(chunks.size());
    visit_chunks(chunks, parallel_for_, [&](size_t index) {
      const Chunk& chunk = chunks[index];
      chunk_sums[index] = Loops::measure_pair(op, items[chunk.item], chunk.begin, chunk.end);
    });
    for (size_t index = 0; index < chunks.size(); ++index) {
      sums[2 * chunks[index].item] += chunk_sums[index].first;
      sums[2 * chunks[index].item + 1] += chunk_sums[index].second;
    }
  }

  template <typename Op>
  void for_each_row(const Op& op) const {
    share_tasks(op.input.rows, op.input.rows * (op.input.columns + kRowOverhead), parallel_for_,
                [&](int64_t begin, int64_t end) { Loops::for_each_row(op, begin, end); });
  }

  template <typename Value>
  std::shared_ptr<Value> scratch(size_t count) const {
    const auto values = std::make_shared<std::vector<Value>>(count);
    return {values, values->data()};
  }

  template <typename Task>
  void run_tasks(const Task& task, int64_t count) const {
    for (int64_t index = 0; index < count; ++index) task(index);
  }

 private:
  ParallelFor parallel_for_;
};

template <typename Loops>
std::unique_ptr<Backend> make_backend_with(ParallelFor parallel_for) {
  return std::make_unique<BackendOn<Executor<Loops>>>(Executor<Loops>(std::move(parallel_for)));
}

}  // namespace mezzo::kernels::cpu
