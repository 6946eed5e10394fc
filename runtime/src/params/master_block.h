// Note [Masters]
// A *master* is the fp32 value of a 16-bit parameter. The program can write to both: to the
// parameter by any route, and to the master through mezzo::weight. Neither write need bump a
// version counter, so mezzo finds writes by comparing values. Normally, an element that differs
// from its rounded master was written by the program. While the program can also reach the masters,
// the block is *watched*: it keeps the 16-bit values from when both sides last agreed, to tell
// which side changed.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace mezzo::detail::params {

/// A 16-bit storage and its masters, element for element. So parameters that share memory, as tied
/// ones and cuDNN's flat RNN weights do, share it in both types.
class MasterBlock {
 public:
  /// Elements `begin` to `end` of a block.
  struct Span {
    MasterBlock* block;
    int64_t begin;
    int64_t end;
  };

  /// Uses the entire storage of `values` (fp32 or `type`) as one side, and allocates the other.
  MasterBlock(const at::Tensor& values, c10::ScalarType type);

  /// Whether the storage of `values` is one side of this block, and has not been resized.
  bool holds(const at::Tensor& values) const;
  c10::ScalarType type() const { return rounded_.scalar_type(); }
  const c10::Storage& master_storage() const { return masters_.storage(); }
  const c10::Storage& rounded_storage() const { return rounded_.storage(); }

  /// A view of that side with the offset, sizes and strides of `view`.
  at::Tensor masters_at(const at::Tensor& view) const;
  at::Tensor rounded_at(const at::Tensor& view) const;
  Span span_of(const at::Tensor& view);

  /// Records that a parameter lives in `span`. The rest of the storage may hold other tensors.
  void claim(const Span& span);
  Span claimed() { return {this, claimed_begin_, claimed_end_}; }

  bool is_watched() const { return agreed_.defined(); }
  /// Whether a tensor or a raw pointer outside the runtime may still reach the masters.
  bool is_reachable() const { return pinned_ || masters_.storage().use_count() > 1; }
  void pin() { pinned_ = true; }
  void watch();
  void unwatch() { agreed_.reset(); }

  /// Passes on each side's writes to the other. The spans must not overlap.
  static void reconcile(const std::vector<Span>& spans);
  /// Updates the 16-bit side after the caller has written the masters.
  void round(const Span& span);
  /// For a watched block, after the caller has written both sides.
  void agree();

 private:
  void reconcile_without_kernels(const Span& span);

  at::Tensor masters_;
  at::Tensor rounded_;
  at::Tensor agreed_;
  int64_t claimed_begin_ = 0;
  int64_t claimed_end_ = 0;
  bool pinned_ = false;
};

}  // namespace mezzo::detail::params
