#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>

#include "env/job.h"

namespace mezzo::detail::zero {

/// How one tensor is cut, in the order of its memory, into a slice for each rank. All slices take
/// the same room in a collective, so the last ones may be short or empty.
class Partition {
 public:
  Partition(env::Job& job, int64_t size)
      : size_(size), rank_(job.rank()), ranks_(job.world_size()), stride_((size + ranks_ - 1) / ranks_) {
    // Vector loads on a GPU want aligned slices, and the padding is then negligible.
    if (stride_ > kAlignedFrom) stride_ = (stride_ + kAlignment - 1) / kAlignment * kAlignment;
  }

  int64_t size() const { return size_; }
  int ranks() const { return ranks_; }
  int64_t stride() const { return stride_; }
  int64_t padded_size() const { return stride_ * ranks_; }

  int64_t begin(int rank) const { return std::min(rank * stride_, size_); }
  int64_t count(int rank) const { return begin(rank + 1) - begin(rank); }
  int64_t own_count() const { return count(rank_); }
  at::Tensor own_shard(const at::Tensor& flat) const {
    return flat.narrow(0, begin(rank_), own_count());
  }

 private:
  static constexpr int64_t kAlignedFrom = 4096;
  static constexpr int64_t kAlignment = 8;

  int64_t size_;
  int rank_;
 int ranks_;
  int64_t stride_;
};

}  // namespace mezzo::detail::zero
