#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "zero/backward_call.h"
#include "zero/distributed_storage.h"
#include "zero/duplicate_batches.h"
#include "zero/reducer.h"
#include "zero/replicas.h"
#include "zero/state_sync.h"

namespace mezzo::detail::zero {

class Context;

/// Reduces gradients across the ranks during one backward pass, each as autograd produces it. It
/// does nothing if no parameter is distributed.
class GradientSync {
 public:
  /// Runs a state sync, in which the ranks also agree on the order of the gradients. It edits
  /// `leaves` to list the gradients that the caller must unscale: sharded parameters are removed,
  /// and replicated ones that only other ranks use are added.
  GradientSync(Context& context, const BackwardCall& call, std::vector<at::Tensor>& leaves,
               SyncIntent intent = {});
  GradientSync(const GradientSync&) = delete;
  GradientSync& operator=(const GradientSync&) = delete;
  /// Puts the proxies back in `.grad()`, even if the pass has thrown.
  ~GradientSync();

  /// Whether any rank found an overflow. False if the other ranks have no part in this pass.
  bool found_overflow() const { return found_overflow_; }
  bool searches_scale() const { return searches_scale_; }
  bool on_any_rank(bool mine) const;
  /// The minimum over the ranks. `mine` must be positive.
  float least_of_ranks(float mine) const;

  /// Call it before start(), for trial passes whose gradients are dropped.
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
  distributed::CommunicationThread::Turn turn_;
  bool is_shared_ = false;
  /// The name of the pass's script, or 0. See Note [Scripts].
  uint64_t script_ = 0;
  bool is_in_script_ = false;
  bool measures_ = false;
  Replicas::Plan merges_;
  bool found_overflow_ = false;
  bool searches_scale_ = false;
  std::vector<PassEntry> entries_;
  at::Tensor factor_;
  /// The caller's stream. A bucket mixes gradients from all streams, so it is filled on this one.
  std::optional<c10::Stream> stream_;
  std::optional<Reducer> reducer_;
  DuplicateBatchCheck duplicates_;
  /// Autograd has a thread for each device.
  std::mutex mutex_;
};

}  // namespace mezzo::detail::zero
