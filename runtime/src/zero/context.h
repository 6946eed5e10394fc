#pragma once

#include <atomic>
#include <mutex>

#include "autocast/context.h"
#include "zero/early_clip.h"
#include "zero/offload.h"
#include "zero/replicas.h"
#include "zero/residency.h"
#include "zero/sharded_tensor.h"
#include "zero/spare_buffers.h"

namespace mezzo::detail::zero {

struct SyncCounts {
  std::atomic<int64_t> state_syncs{0};
  /// DuplicateBatchCheck may need several passes, since the first may overflow or have no gradient.
  std::atomic<int> duplicate_checks_left{50};
  /// Whether a recomputed body has had hooks or autograd functions, which no survey sees in
  /// advance.
  std::atomic<bool> recomputes_hooks{false};
};

/// Adds the sharded tensors and the memory and streams that they use. See Note [Contexts].
class Context : public autocast::Context {
 public:
  using autocast::Context::Context;

  SparePool& spare_pool = shared<SparePool>();
  CopyStreams& copy_streams = shared<CopyStreams>();
  SyncCounts& sync_counts = shared<SyncCounts>();
  /// Held by whoever unshards or reshards a tensor. The communication thread never takes it.
  std::recursive_mutex& unshard_mutex = shared<std::recursive_mutex>();
  ShardedTensors& sharded_tensors = shared<ShardedTensors>(*this);
  Residency& residency = shared<Residency>(*this);
  env::WarningOnce pinning_warning;
  EarlyClip& early_clip = shared<EarlyClip>();
  Replicas& replicas = shared<Replicas>(*this);
};

}  // namespace mezzo::detail::zero
