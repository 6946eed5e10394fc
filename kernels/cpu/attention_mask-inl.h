// Reads the mask, a tile at a time. It has no guard, since it is compiled once for each target.
#include <hwy/highway.h>

#include <algorithm>
#include <cstdint>

#include "cpu/attention_blocks.h"

HWY_BEFORE_NAMESPACE();
namespace mezzo::kernels::HWY_NAMESPACE::attention_loops {

class MaskTile {
 public:
  explicit MaskTile(const Mask& mask) : mask_(mask) {}

  void read(const Tile& tile) {
    if (mask_.data == nullptr) return;
    if (mask_.dtype == Dtype::fp32) {
      copy(static_cast<const float*>(mask_.data), tile);
    } else {
      copy(static_cast<const Bf16*>(mask_.data), tile);
    }
    summarize(tile);
  }

  /// Of the tile last read. NaN counts as inf, so that it never passes for hidden.
  float highest() const { return highest_; }

  /// The tile last read, as [key][query], or null if it adds nothing.
  const float* addends(const Tile& tile) {
    if (is_zero_) return nullptr;
    for (int64_t row = distinct_rows(tile); row < width_of(tile.queries); ++row) {
      std::copy_n(rows_.at(), round_up(tile.keys, kLanes), rows_.at(row * kBlock));
    }
    transpose(rows_.at(), kBlock, tile.queries.count, tile.keys, lanes_.at(), kBlock);
    return lanes_.at();
  }

 private:
  int64_t distinct_rows(const Tile& tile) const {
    return mask_.query_stride == 0 ? 1 : tile.queries.count;
  }

  template <typename Element>
  HWY_NOINLINE void copy(const Element* data, const Tile& tile) {
    const Block& queries = tile.queries;
    const int64_t step = mask_.key_stride;
    const int64_t keys = tile.keys;
    data += queries.batch * mask_.batch_stride + queries.head * mask_.head_stride +
            queries.begin * mask_.query_stride + tile.first_key * step;
    for (int64_t row = 0, rows = distinct_rows(tile); row < rows; ++row) {
      const Element* source = data + row * mask_.query_stride;
      float* target = rows_.at(row * kBlock);
      int64_t key = 0;
      for (; step == 1 && key + kLanes <= keys; key += kLanes) {
        Vector().store(Vector().load(source + key), target + key);
      }
      // Padding that repeats a value does not change the summary.
      if (keys % kLanes != 0) {
        Vector().store(Vector().all(widen(*source)), target + keys / kLanes * kLanes);
      }
      for (; key < keys; ++key) target[key] = widen(source[key * step]);
    }
  }

  HWY_NOINLINE void summarize(const Tile& tile) {
    Values highest = Vector().all(-kInfinity);
    Values bits = hn::Zero(Floats());
    for (int64_t row = 0, rows = distinct_rows(tile); row < rows; ++row) {
      for (int64_t key = 0; key < tile.keys; key += kLanes) {
        const Values values = Vector().load(rows_.at(row * kBlock + key));
        highest = hn::Max(highest, hn::IfThenElse(hn::IsNaN(values), hn::Inf(Floats()), values));
        bits = hn::Or(bits, values);
      }
    }
    highest_ = hn::ReduceMax(Floats(), highest);
    is_zero_ = hn::AllTrue(Floats(), hn::Eq(bits, hn::Zero(Floats())));
  }

  const Mask& mask_;
  Scratch<float> rows_{mask_.data == nullptr ? 0 : kBlock * kBlock};
  Scratch<float> lanes_{mask_.data == nullptr ? 0 : kBlock * kBlock};
  float highest_ = 0;
  bool is_zero_ = true;
};

}  // namespace mezzo::kernels::HWY_NAMESPACE::attention_loops
HWY_AFTER_NAMESPACE();
