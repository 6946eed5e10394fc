// Asks for the next tile's memory a little at a time. Otherwise memory would idle while a tile is
// computed, and the processor would idle while the next is loaded.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace mezzo::kernels::fused {

inline constexpr int64_t kLineBytes = 64;

/// Evenly spaced runs of cache lines. They need not exist.
struct Runs {
  uintptr_t first = 0;
  int64_t count = 0;
  int64_t stride = 0;  ///< In bytes.
  int64_t lines = 0;   ///< In each.
};

class Prefetcher {
 public:
  void clear() { next_ = end_ = line_ = 0; }

  void add(const Runs& runs) {
    if (end_ < static_cast<int64_t>(queue_.size())) queue_[end_++] = runs;
  }

  void advance(int64_t lines) {
    while (lines > 0 && next_ < end_) {
      Runs& runs = queue_[next_];
      const int64_t last = std::min(line_ + lines, runs.lines);
      lines -= last - line_;
#pragma GCC unroll 4
      for (int64_t line = line_; line < last; ++line) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its tensor.
        __builtin_prefetch(reinterpret_cast<const void*>(runs.first + line * kLineBytes), 0, 2);
      }
      line_ = last;
      if (last < runs.lines) return;
      line_ = 0;
      runs.first += runs.stride;
      if (--runs.count == 0) ++next_;
    }
  }

 private:
  std::array<Runs, 12> queue_;
  int64_t next_ = 0;
  int64_t end_ = 0;
  int64_t line_ = 0;  ///< In the current run.
};

}  // namespace mezzo::kernels::fused
