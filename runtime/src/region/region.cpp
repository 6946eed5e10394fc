#include "region/region.h"

#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include "fusion/fusions.h"
#include "fusion/region_deferrals.h"
#include "region/dispatch.h"
#include "support/settings.h"
#include "weights/masters.h"

namespace mezzo::detail {
namespace {

struct ThreadState {
  RegionMode mode = RegionMode::off;
  SourceLine line;
  int graph_task = -1;
  /// MEZZO_EVAL_PRECISION turned a region around this one to fp32, and so turns this one.
  bool evaluates_in_fp32 = false;
};

thread_local ThreadState thread_state;

bool evaluates_in_fp32(RegionMode asked) {
  if (!settings().evaluates_in_fp32) return false;
  const RegionMode outer = current_mode();
  if (outer != RegionMode::off && thread_state.evaluates_in_fp32) return true;
  return asked == RegionMode::lowered && outer != RegionMode::lowered &&
         !c10::GradMode::is_enabled();
}

/// With the rules off, writes go unseen, so nothing may be left that depends on a tensor's values.
void stop_watching_writes() {
  settle_region();
  thread_weight_copies().release();
}

}  // namespace

RegionMode current_mode() {
  return thread_state.graph_task == torch::autograd::get_current_graph_task_id() ? thread_state.mode
                                                                                 : RegionMode::off;
}

SourceLine current_region_line() {
  return current_mode() == RegionMode::off ? SourceLine() : thread_state.line;
}

WeightCopies& thread_weight_copies() {
  thread_local WeightCopies copies;
  return copies;
}

RegionGuard::RegionGuard(RegionMode mode, SourceLine line) {
  if (settings().stopwatch && mode != RegionMode::off && c10::GradMode::is_enabled() &&
      torch::autograd::get_current_graph_task_id() == -1) {
    stopwatch_ = settings().stopwatch.get();
    stopwatch_->start(Phase::forward);
  }
  if (settings().is_fp32()) {
    // An fp32 engine may be called from inside another's region, with its 16-bit tensors.
    if (current_mode() == RegionMode::off) return;
    if (mode == RegionMode::lowered) mode = RegionMode::fp32;
  }
  register_op_rules();
  fusions();  // So that a bad variable is reported here, and not from inside an op.
  if (mode != RegionMode::off && current_mode() == RegionMode::off) masters().reconcile_watched();
  const bool evaluates = mode != RegionMode::off && evaluates_in_fp32(mode);
  if (evaluates) mode = RegionMode::fp32;
  active_ = true;
  outer_evaluates_in_fp32_ = thread_state.evaluates_in_fp32;
  upcasts_results_ = mode == RegionMode::fp32 || current_mode() != RegionMode::lowered;
  outer_mode_ = thread_state.mode;
  outer_line_ = thread_state.line;
  outer_graph_task_ = thread_state.graph_task;
  key_was_included_ = c10::impl::tls_is_dispatch_key_included(kRegionKey);
  key_was_excluded_ = c10::impl::tls_is_dispatch_key_excluded(kRegionKey);

  thread_state = {mode, line.file != nullptr ? line : outer_line_,
                  torch::autograd::get_current_graph_task_id(), evaluates};
  c10::impl::tls_set_dispatch_key_included(kRegionKey, mode != RegionMode::off);
  c10::impl::tls_set_dispatch_key_excluded(kRegionKey, mode == RegionMode::off);
  if (mode == RegionMode::off) stop_watching_writes();
}

RegionGuard::~RegionGuard() {
  if (stopwatch_ != nullptr) stopwatch_->stop();
  if (!active_) return;
  thread_state = {outer_mode_, outer_line_, outer_graph_task_, outer_evaluates_in_fp32_};
  c10::impl::tls_set_dispatch_key_included(kRegionKey, key_was_included_);
  c10::impl::tls_set_dispatch_key_excluded(kRegionKey, key_was_excluded_);
  if (outer_mode_ == RegionMode::off) stop_watching_writes();
}

}  // namespace mezzo::detail
