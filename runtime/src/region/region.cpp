#include "region/region.h"

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <torch/csrc/autograd/edge.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include "region/dispatch.h"
#include "support/settings.h"

namespace mezzo::detail {
namespace {

struct ThreadState {
  RegionMode mode = RegionMode::off;
  int graph_task = -1;
};

thread_local ThreadState thread_state;

}  // namespace

RegionMode current_mode() {
  return thread_state.graph_task == torch::autograd::get_current_graph_task_id() ? thread_state.mode
                                                                                 : RegionMode::off;
}

WeightCopies& thread_weight_copies() {
  thread_local WeightCopies copies;
  return copies;
}

RegionGuard::RegionGuard(RegionMode mode) {
  if (settings().is_fp32()) return;
  register_op_rules();
  active_ = true;
  upcasts_results_ = mode == RegionMode::fp32 || current_mode() != RegionMode::lowered;
  outer_mode_ = thread_state.mode;
  outer_graph_task_ = thread_state.graph_task;
  key_was_included_ = c10::impl::tls_is_dispatch_key_included(kRegionKey);
  key_was_excluded_ = c10::impl::tls_is_dispatch_key_excluded(kRegionKey);

  thread_state = {mode, torch::autograd::get_current_graph_task_id()};
  c10::impl::tls_set_dispatch_key_included(kRegionKey, mode != RegionMode::off);
  c10::impl::tls_set_dispatch_key_excluded(kRegionKey, mode == RegionMode::off);
  // With the rules off, writes to weights go unseen.
  if (mode == RegionMode::off) thread_weight_copies().release();
}

RegionGuard::~RegionGuard() {
  if (!active_) return;
  thread_state = {outer_mode_, outer_graph_task_};
  c10::impl::tls_set_dispatch_key_included(kRegionKey, key_was_included_);
  c10::impl::tls_set_dispatch_key_excluded(kRegionKey, key_was_excluded_);
  if (outer_mode_ == RegionMode::off) thread_weight_copies().release();
}

}  // namespace mezzo::detail
