// Note [Frozen weights]
// A weight that is not trained need be cast only once. Keeping that copy beside the fp32 values
// would cost half as much memory again, so the weight is *split* instead: into its bf16 rounding,
// which products read, and the 16 bits that the rounding leaves out. If those are all zero, as for
// a model that was published in bf16, they are not stored. The program's tensor becomes a proxy
// (see Note [Proxies]), and any other op on it reads the exact fp32 values. A write, a raw pointer
// or frequent reads in fp32 *join* the halves again.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <atomic>

namespace mezzo::detail::autocast {

class Context;

/// Splitting a weight changes a tensor that other threads may be reading, so it is done only while
/// no other thread is in a region.
class RegionThreads {
 public:
  void enter();
  void leave() { --count_; }
  bool any() const { return count_ > 0; }
  /// Runs `change` if no other thread is in a region, and keeps the others out meanwhile.
  void if_alone(c10::function_ref<void()> change);

 private:
  std::atomic<int> count_{0};
  std::atomic<bool> is_changing_{false};
};

/// The bits of each fp32 value are `(high << 16) + low`, with a signed `low`.
struct Halves {
  at::Tensor high;
  /// Undefined if it is all zero.
  at::Tensor low;
};

/// The halves of the whole storage behind `tensor`, for a product that reads both. `high` is
/// undefined unless that is a split weight.
Halves halves_for_product(const at::Tensor& tensor);

/// Whether `tensor` is a frozen weight, or a view of one, that could be split.
bool can_be_split(Context& context, const at::Tensor& tensor);

/// Splits the weight behind `tensor`, if it can be. For a look-up, that must lose nothing.
void split_if_frozen(Context& context, const at::Tensor& tensor, bool is_for_lookup = false);

/// Makes a split weight an ordinary tensor again, and leaves any other as it is. No other thread
/// may be using it.
void join_if_split(const at::Tensor& parameter);

/// The same if no other thread is in a region. The weight is split again at its next product.
void join_for_now(Context& context, const at::Tensor& parameter);

}  // namespace mezzo::detail::autocast
