#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "zero/backward_call.h"
#include "zero/distributed_storage.h"
#include "zero/duplicate_batches.h"
#include "zero/reducer.h"
#include "zero/state_sync.h"

namespace mezzo::detail::zero {

class Context;

/// The ranks' part in one backward pass: it averages each member's gradient as it comes. With no
/// members it does nothing.
class GradientSync {
 public:
  /// Takes a roll call, to which it adds the order of the pass. `leaves` become those whose
  /// `.grad()` is an ordinary tensor, with the replicated members that only other ranks use.
  GradientSync(Context& context, const BackwardCall& call, std::vector<at::Tensor>& leaves,
               SyncIntent intent = {});
  GradientSync(const GradientSync&) = delete;
  GradientSync& operator=(const GradientSync&) = delete;
  /// The gradients are back in place even if the pass has thrown.
  ~GradientSync();

  /// On any rank. False if the other ranks have no part in this pass.
  bool found_overflow() const { return found_overflow_; }
  bool searches_scale() const { return searches_scale_; }
  bool on_any_rank(bool mine) const;
  /// `mine` is positive.
  float least_of_ranks(float mine) const;

  /// Before start(), for passes whose gradients are dropped.
  void ignore_gradients();

  /// `scale` is undefined if the loss is not scaled. Without `as_they_come`, nothing is taken from
  /// the parameters until finish().
  void start(const at::Tensor& scale, bool as_they_come);
  /// Replicated gradients are then averaged and still scaled, and sharded ones are complete.
  void finish();

 private:
  void take(PassEntry& entry);
  void keep_local(PassEntry& entry, const at::Tensor& flat) const;

  Context& context_;
  const BackwardCall& call_;
  bool is_shared_ = false;
  bool found_overflow_ = false;
  bool searches_scale_ = false;
  std::vector<PassEntry> entries_;
  at::Tensor factor_;
  /// The caller's. Buckets mix the gradients of all streams, so they are filled on this one.
  std::optional<c10::Stream> stream_;
  std::optional<Reducer> reducer_;
  DuplicateBatchCheck duplicates_;
  /// Autograd has a thread for each device.
  std::mutex mutex_;
};

}  // namespace mezzo::detail::zero
