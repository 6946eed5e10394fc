#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "common/backend_on.h"
#include "cuda/element_kernels.h"
#include "cuda/item_table.h"
#include "cuda/pair_kernels.h"
#include "cuda/row_kernels.h"
#include "cuda/tally_kernels.h"
#include "mezzo/kernels/cuda.h"
#include "ops/kernel_inline.h"

namespace mezzo::kernels::cuda {

template <typename Task>
struct TasksKernel {
  static constexpr const char* kName = Task::kName;

  Task task;
  int64_t count;

  template <typename Block>
  MEZZO_KERNEL_INLINE void operator()(Block block) const {
    block.each_thread([&](int thread) {
      const int64_t index = block.index() * kBlockThreads + thread;
      if (index < count) task(index);
    });
  }
};

/// Runs operations as a series of launches, and never waits for one. `Device::launch(kernel,
/// blocks)` queues `kernel(block)` for each block. It returns null, or the reason why it could not.
template <typename Device>
class Executor {
 public:
  Executor(Device device, ScratchAllocator allocate_scratch)
      : device_(std::move(device)), allocate_scratch_(std::move(allocate_scratch)) {}

  template <typename Op, typename Item>
  void for_each(const Op& op, const std::vector<Item>& items) const {
    visit_tables(items, [&](const ItemTable<Item>& table) {
      launch(ForEachKernel<Op, Item>{op, table}, table.block_count());
    });
  }

  template <typename Op>
  void measure(const Op& op, const std::vector<GradientItem>& items, double max_norm,
               GradientSummary* summary) const {
    // Room for the chunks of any one table. Launches run in order, so the next table reuses it.
    size_t chunk_count = 0;
    for (const GradientItem& item : items) chunk_count += chunks_in(item.count);
    const size_t bytes = chunk_count * sizeof(double) + items.size() * sizeof(Tally);
    const std::shared_ptr<void> scratch = bytes > 0 ? allocate_scratch_(bytes) : nullptr;
    auto* chunk_sums = static_cast<double*>(scratch.get());
    auto* item_tallies = reinterpret_cast<Tally*>(chunk_sums + chunk_count);

    visit_tables(items, [&](const ItemTable<GradientItem>& table) {
      launch(MeasureKernel<Op>{op, table, chunk_sums}, table.block_count());
      launch(CloseItemsKernel{table, chunk_sums, item_tallies}, table.size);
    });
    if (summary == nullptr) return;
    launch(SummarizeKernel{item_tallies, static_cast<int64_t>(items.size()), max_norm, summary}, 1);
  }

  template <typename Op>
  void measure_each(const Op& op, const std::vector<GradientItem>& items, double* sums) const {
    visit_tables(items, [&](const ItemTable<GradientItem>& table) {
      const std::shared_ptr<double> chunk_sums = scratch<double>(table.block_count());
      launch(MeasureKernel<Op>{op, table, chunk_sums.get()}, table.block_count());
      launch(SumItemsKernel{table, chunk_sums.get(), sums}, table.size);
    });
  }

  template <typename Op, typename Item>
  void measure_pairs(const Op& op, const std::vector<Item>& items, double* sums) const {
    visit_tables(items, [&](const ItemTable<Item>& table) {
      const std::shared_ptr<SquareSums> chunk_sums = scratch<SquareSums>(table.block_count());
      launch(MeasurePairKernel<Op, Item>{op, table, chunk_sums.get()}, table.block_count());
      launch(SumPairsKernel<Item>{table, chunk_sums.get(), sums}, table.size);
    });
  }

  template <typename Op>
  void for_each_row(const Op& op) const {
    if (op.input.columns > kWarpRowColumns) return launch(BlockPerRowKernel<Op>{op}, op.input.rows);
    launch(WarpPerRowKernel<Op>{op}, (op.input.rows + kBlockWarps - 1) / kBlockWarps);
  }

  template <typename Value>
  std::shared_ptr<Value> scratch(size_t count) const {
    if (count == 0) return nullptr;
    return std::static_pointer_cast<Value>(allocate_scratch_(count * sizeof(Value)));
  }

  template <typename Task>
  void run_tasks(const Task& task, int64_t count) const {
    launch(TasksKernel<Task>{task, count}, (count + kBlockThreads - 1) / kBlockThreads);
  }

 private:
  template <typename Kernel>
  void launch(const Kernel& kernel, int64_t blocks) const {
    static_assert(sizeof(Kernel) <= kMaxArgumentBytes, "raise kOtherArgumentBytes");
    if (blocks == 0) return;
    const char* failure = blocks > INT32_MAX ? "its tensors need more blocks than a grid holds"
                                             : device_.launch(kernel, static_cast<int32_t>(blocks));
    if (failure == nullptr) return;
    throw std::runtime_error(std::string("mezzo: cannot launch the CUDA kernel '") + Kernel::kName +
                             "': " + failure);
  }

  Device device_;
  ScratchAllocator allocate_scratch_;
};

template <typename Device>
std::unique_ptr<Backend> make_backend_on(Device device, ScratchAllocator allocate_scratch) {
  return std::make_unique<BackendOn<Executor<Device>>>(
      Executor<Device>(std::move(device), std::move(allocate_scratch)));
}

}  // namespace mezzo::kernels::cuda
