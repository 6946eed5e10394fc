#pragma once

#include <atomic>

#include "audit/channel.h"
#include "audit/recorder.h"
#include "audit/sites.h"
#include "recompute/context.h"

namespace mezzo::detail::audit {

/// Not per thread, since a closure may share out its work.
struct OpenSteps {
  std::atomic<int> open_steps{0};
  std::atomic<bool> has_optimizer{false};
  /// Later evaluations of a closure are of other points, and their number varies.
  std::atomic<bool> has_gradients{false};
  /// A GPU's backward pass has a thread of its own, so the others learn of it here.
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
