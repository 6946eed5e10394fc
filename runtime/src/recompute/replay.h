// Lets a second call of some code compute what the first did, without side effects.
#pragma once

#include <ATen/core/Generator.h>
#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include <memory>
#include <vector>

#include "autocast/own_switches.h"
#include "autocast/precision/sites.h"
#include "mezzo/autocast.h"

namespace mezzo::detail::recompute {

class Context;

/// What one call drew from the default generators of the CPU and of some tensors' devices.
class RandomState {
 public:
  explicit RandomState(const std::vector<at::Tensor>& tensors);
  /// Forgets the generators that have not moved, since other threads may be drawing from them.
  void end_first_call();

  bool has_moved() const { return !draws_.empty(); }

  /// Calls `body` with the same numbers, and leaves the generators as it found them. Returns
  /// whether they moved as far as in the first call. If not, the numbers may have been others.
  bool replay(c10::function_ref<void()> body) const;

 private:
  struct Draws {
    at::Generator generator;
    at::Tensor before;
    at::Tensor after;
  };

  std::vector<Draws> draws_;
};

/// Captures the context, region and random state of the place where it is constructed.
class CallSite {
 public:
  CallSite(Context& context, const std::vector<at::Tensor>& tensors);

  Context& context() const { return *context_; }
  void end_first_call() { random_.end_first_call(); }
  bool may_have_drawn() const { return random_.has_moved(); }

  /// Calls `body` as if from that place, on any thread. Returns what RandomState::replay does.
  bool enter(c10::function_ref<void()> body) const;

 private:
  std::shared_ptr<Context> context_;
  RegionMode mode_;
  bool is_switched_off_;
  bool excludes_lowering_;
  autocast::OwnSwitches switches_;
  SourceLine line_;
  autocast::SiteCursor cursor_;
  RandomState random_;
};

}  // namespace mezzo::detail::recompute
