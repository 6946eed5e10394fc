#include "params/buffer_watch.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/where.h>

#include <cmath>
#include <cstring>
#include <utility>

#include "env/backends.h"
#include "torch_compat/hooked_tensor.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/views.h"

namespace mezzo::detail::params {
namespace {

constexpr size_t kLargestSmallBuffer = 16 << 10;
constexpr int64_t kLongestProbeInterval = 128;

bool is_small(const at::Tensor& buffer) { return buffer.nbytes() <= kLargestSmallBuffer; }

/// Unlike its values, a NaN's bytes equal themselves.
at::Tensor as_bytes(const at::Tensor& dense) {
  return dense.as_strided({dense.numel()}, {1}).view(c10::kByte);
}

/// A flag on the buffer's device. A program also writes infinities on purpose, as into a mask, so
/// they count only if the caller has reason to blame the batch.
at::Tensor is_spoiled(const at::Tensor& now, const at::Tensor& before, bool counts_infinity) {
  const at::Tensor has_new_nan = (now.isnan() & ~before.isnan()).any();
  return counts_infinity ? has_new_nan | (now.isinf().any() & before.isfinite().all())
                         : has_new_nan;
}

}  // namespace

bool has_same_bytes(const at::Tensor& a, const at::Tensor& b) {
  return a.is_cpu() && b.is_cpu() && a.nbytes() == b.nbytes() && compat::has_same_layout(a, b) &&
         std::memcmp(a.const_data_ptr(), b.const_data_ptr(), a.nbytes()) == 0;
}

bool BufferWatch::can_watch(const at::Tensor& buffer) {
  return buffer.layout() == c10::kStrided && !buffer.is_nested() && !buffer.is_quantized() &&
         !buffer.is_meta() && !buffer.is_inference() && !buffer.requires_grad() &&
         !compat::is_proxy(buffer) && compat::pointer_hook_of(buffer) == nullptr &&
         buffer.numel() > 0 && buffer.is_non_overlapping_and_dense();
}

bool BufferWatch::has_copy_of(const at::Tensor& buffer) const {
  return copy_.defined() && copy_.dtype() == buffer.dtype() && copy_.device() == buffer.device() &&
         compat::has_same_layout(copy_, buffer);
}

void BufferWatch::look_at_version(const at::Tensor& buffer) {
  // torch::load and `to` give a buffer other memory.
  const bool has_moved = std::exchange(memory_, buffer.const_data_ptr()) != buffer.const_data_ptr();
  if (has_moved) copy_.reset();
  has_changed_ |= std::exchange(version_, buffer._version()) != buffer._version() && !has_moved;
}

void BufferWatch::look(const at::Tensor& buffer) {
  look_at_version(buffer);
  if (has_changed_ || !has_copy_of(buffer)) return;
  if (buffer.is_cpu()) {
    has_changed_ = !has_same_bytes(copy_, buffer);
  } else if (is_probe_ && !env::is_capturing_graph(buffer.device())) {
    const compat::PlainOps plain;
    has_changed_ = !as_bytes(copy_).equal(as_bytes(buffer));
  }
}

at::Tensor BufferWatch::values_to_keep(const at::Tensor& buffer, bool is_in_forward) {
  look(buffer);
  const bool has_copy = has_copy_of(buffer);
  if (has_copy && has_same_bytes(copy_, buffer)) return copy_;
  const compat::PlainOps plain;
  at::Tensor kept = buffer.clone();
  if (has_copy && buffer.is_floating_point() && buffer.element_size() > 1 &&
      !(buffer.is_cpu() && std::isfinite(buffer.sum().item<double>()))) {
    at::where_out(kept, is_spoiled(buffer, copy_, has_habit_ || is_in_forward), copy_, buffer);
  }
  if (is_on_) copy_ = kept;
  return kept;
}

void BufferWatch::end_update(const at::Tensor& buffer, int64_t& budget) {
  if (update_ - last_change_ > 2 * kLongestProbeInterval) changes_ = 0;
  if (has_changed_) {
    last_change_ = update_;
    ++changes_;
  }
  // One write may be the program's set-up.
  has_habit_ = std::exchange(has_changed_, false) || changes_ > 1;
  ++update_;
  restart(buffer, budget);
}

void BufferWatch::restart(const at::Tensor& buffer, int64_t& budget) {
  memory_ = buffer.const_data_ptr();
  version_ = buffer._version();
  const int64_t cost = is_small(buffer) ? 0 : static_cast<int64_t>(buffer.nbytes());
  is_probe_ = ((update_ & (update_ - 1)) == 0 || update_ % kLongestProbeInterval == 0) &&
              (has_habit_ || cost <= budget);
  if (is_probe_ && !has_habit_) budget -= cost;
  is_on_ = has_habit_ || is_probe_ || (buffer.is_cpu() && is_small(buffer));
  // The model may never be trained, so a large buffer waits for the first forward pass.
  if (!is_on_ || (update_ == 1 && !is_small(buffer))) return copy_.reset();
  if (has_copy_of(buffer) && has_same_bytes(copy_, buffer)) return;
  const compat::PlainOps plain;
  copy_ = buffer.clone();
}

}  // namespace mezzo::detail::params
