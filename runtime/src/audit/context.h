#pragma once

#include <atomic>

#include "audit/channel.h"
#include "audit/recorder.h"
#include "audit/sites.h"
#include "recompute/context.h"

namespace mezzo::detail::audit {

/// The steps that are in progress. All threads share it, since a closure may use several.
struct OpenSteps {
  std::atomic<int> open_steps{0};
  std::atomic<bool> has_optimizer{false};
  /// Set once the step's gradients are recorded. A closure's later evaluations are left out, since
  /// they are at other weights and their number varies.
  std::atomic<bool> has_gradients{false};
  /// A GPU's backward pass runs on a thread of its own. Other threads learn of it here.
  std::atomic<int> latest_graph_task{-1};
};

/// Adds an audit's record of the run, which covers every engine. See Note [Contexts].
class Context : public recompute::Context {
 public:
  using recompute::Context::Context;

  Channel& channel = shared<Channel>(job);
  StepRecorder& recorder = shared<StepRecorder>();
  SiteTable& site_table = shared<SiteTable>();
  OpenSteps& steps = shared<OpenSteps>();
};

}  // namespace mezzo::detail::audit
