#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

namespace mezzo::detail::zero {

class WeightBlock;

/// Predicts the order in which a forward and backward pass use blocks, from earlier passes. A wrong
/// guess costs time alone.
class UseTrace {
 public:
  struct Use {
    std::weak_ptr<WeightBlock> block;
    uint64_t number = 0;
    uint64_t layer = 0;
    int64_t size = 0;
    bool is_in_backward = false;
    /// The same block's last use in this pass.
    std::optional<size_t> previous = std::nullopt;
    /// The elements that are used between this use and the block's next.
    int64_t distance_to_next = INT64_MAX;

    bool operator==(const Use& other) const { return number == other.number; }
  };

  const std::vector<Use>& expected() const { return expected_; }
  /// The first use of a block from `position` on, or else before it.
  std::optional<size_t> find(uint64_t number, size_t position) const;

  void record(Use use);
  void end_pass();

 private:
  /// Enough for networks that take turns, as in a GAN.
  static constexpr size_t kPassesKept = 8;
  /// For a program that runs forward with gradients on, and never backward.
  static constexpr size_t kLongestPass = 1 << 20;

  std::vector<Use> recorded_;
  std::deque<std::vector<Use>> passes_;
  std::vector<Use> expected_;
};

}  // namespace mezzo::detail::zero
