#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "autocast/frozen_weights.h"
#include "autocast/fusion/fusions.h"
#include "autocast/precision/gradient_watch.h"
#include "autocast/precision/kernel_verdicts.h"
#include "autocast/precision/loss_trigger.h"
#include "autocast/precision/sites.h"
#include "env/once.h"
#include "env/warnings.h"
#include "params/context.h"

namespace mezzo::detail::autocast {

class Context;

/// Callbacks through which an audit sees ops and regions. Set them before there are other threads.
struct Observers {
  /// Sees each op that reaches the rules. It must call `run` once, which takes the op's arguments
  /// off `stack` and leaves its results.
  std::function<void(Context&, const c10::OperatorHandle& op, torch::jit::Stack& stack,
                     c10::function_ref<void()> run)>
      on_op;
  /// Sees the results of each outermost region, under fp32 too.
  std::function<void(Context&, const std::vector<at::Tensor>& results)> on_results;
};

/// Counts mezzo's backward passes. Autograd's threads cannot tell whose pass they are in.
struct BackwardPasses {
  std::atomic<int> running{0};
  /// How many of the running passes have a loss scale.
  std::atomic<int> scaled{0};
  env::WarningOnce unscaled_warning;
  /// How many more passes look for results beyond fp16's range on a GPU. A region cannot tell whose
  /// backward pass will follow it.
  std::atomic<int> left_to_watch_range{0};
};

/// See WithoutLowering.
struct LoweringBan {
  std::atomic<int> scopes{0};
  std::atomic<const char*> reason{nullptr};
  std::once_flag announced;
};

/// Adds what decides the precision of ops. See Note [Contexts].
class Context : public params::Context {
 public:
  using params::Context::Context;

  /// Which fusions are on. The first call reads the environment variables.
  Fusions& fusions() { return fusions_.get(fusions_from_environment); }

  Observers& observers = shared<Observers>();
  BackwardPasses& backward_passes = shared<BackwardPasses>();
  LoweringBan& lowering_ban = shared<LoweringBan>();
  RegionThreads& region_threads = shared<RegionThreads>();
  KernelVerdicts& kernel_verdicts = shared<KernelVerdicts>();
  WatchedProducts& watched_products = shared<WatchedProducts>();
  WatchOfOps& watch_of_ops = shared<WatchOfOps>();
  SiteRegistries& all_sites = shared<SiteRegistries>();

  SiteRegistry& sites = all_sites.add(static_cast<Context&>(root()));
  LossTrigger loss_trigger{sites};
  env::WarningOnce check_failure_warning;

 private:
  env::Once<Fusions>& fusions_ = shared<env::Once<Fusions>>();
};

}  // namespace mezzo::detail::autocast
