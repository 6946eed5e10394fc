#include "autocast/region.h"

#include <c10/core/GradMode.h>

#include <map>
#include <tuple>

#include "autocast/activations.h"
#include "autocast/context.h"
#include "autocast/dispatch.h"
#include "autocast/fusion/graph/deferral.h"
#include "autocast/fusion/region_lazy_tensors.h"
#include "autocast/fusion/scores.h"
#include "autocast/idle_ops.h"
#include "autocast/precision/harm_check.h"
#include "autocast/precision/sites.h"
#include "autocast/unscaled_backward.h"
#include "autocast/upcast.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/dispatch_keys.h"

namespace mezzo::detail::autocast {
namespace {

constexpr c10::DispatchKeySet kOwnKeys =
    compat::kRegionKeys | c10::DispatchKeySet(compat::kGraphKey);

struct ThreadState {
  RegionMode mode = RegionMode::off;
  SourceLine line;
  int graph_task = -1;
  /// MEZZO_EVAL_PRECISION has turned this region or an enclosing one to fp32.
  bool evaluates_in_fp32 = false;
  int depth = 0;
};

thread_local ThreadState thread_state;

/// What earlier calls of the region at one source line have shown. See Note [Idle regions].
struct RegionProfile {
  bool needs_rules = true;
  /// The region has met 16-bit tensors that it did not make.
  bool is_given_16_bits = false;
  int64_t weights_lowered = 0;
  std::weak_ptr<env::Context> root;
};

/// Whether this thread's outermost region is idle, and its profile.
struct Idleness {
  RegionProfile* profile = nullptr;
  bool is_idle = false;
  bool has_lowered = false;
};

thread_local Idleness idleness;

thread_local int observed_depth = 0;

/// The depths of the open regions that switch_region() has turned to fp32.
thread_local std::vector<int> switched_depths;

void set_keys(Context& context, RegionMode mode) {
  compat::ThreadKeys keys = compat::thread_keys();
  c10::DispatchKeySet on =
      mode == RegionMode::off
          ? c10::DispatchKeySet()
          : c10::DispatchKeySet(idleness.is_idle ? compat::kIdleRegionKey : compat::kRegionKey);
  // An evaluation in fp32 gives the original's bits.
  if (on.has(compat::kRegionKey) && context.fusions().is_on(Fusion::general) &&
      !thread_state.evaluates_in_fp32) {
    graph::register_deferral();
    on = on.add(compat::kGraphKey);
  }
  keys.included_ = (keys.included_ - kOwnKeys) | on;
  keys.excluded_ = (keys.excluded_ | compat::kRegionKeys) - on;
  compat::set_thread_keys(keys);
}

void begin_outermost_region(Context& context, RegionMode mode, SourceLine line) {
  thread_site_cursor() = {line};
  idleness = {};
  if (mode != RegionMode::lowered || line.file == nullptr || context.settings().lowers_all ||
      context.observers.on_op || compat::is_in_backward_pass()) {
    return;
  }
  thread_local std::map<std::tuple<const char*, int, bool>, RegionProfile> known;
  RegionProfile& profile = known[{line.file, line.line, c10::GradMode::is_enabled()}];
  const int64_t weights_lowered = context.masters.weights_lowered();
  if (profile.weights_lowered != weights_lowered || profile.root.lock().get() != &context.root()) {
    profile = {true, false, weights_lowered, context.root().weak_from_this()};
  }
  const bool is_idle = !std::exchange(profile.needs_rules, false) && !profile.is_given_16_bits;
  idleness = {&profile, is_idle, false};
  if (is_idle) register_idle_ops();
}

bool evaluates_in_fp32(Context& context, RegionMode asked) {
  if (!context.settings().evaluates_in_fp32) return false;
  const RegionMode outer = current_mode();
  if (outer != RegionMode::off && thread_state.evaluates_in_fp32) return true;
  return asked == RegionMode::lowered && outer != RegionMode::lowered &&
         !c10::GradMode::is_enabled();
}

/// With the rules off, writes go unseen, so nothing may be left that depends on a tensor's values.
void stop_watching_writes() {
  forget_scores();
  follow_materializing(materialize_region);
  thread_weight_copies().release();
  thread_activations().clear();
}

}  // namespace

RegionMode current_mode() {
  if (thread_state.graph_task != compat::current_graph_task()) return RegionMode::off;
  return thread_state.mode == RegionMode::lowered && compat::is_key_excluded(compat::kLoweringKey)
             ? RegionMode::fp32
             : thread_state.mode;
}

bool is_switched_off() {
  return !switched_depths.empty() && switched_depths.back() == thread_state.depth;
}

void switch_region(bool lowers) {
  if (lowers ? !is_switched_off() : thread_state.mode != RegionMode::lowered) return;
  thread_state.mode = lowers ? RegionMode::lowered : RegionMode::fp32;
  if (lowers) {
    switched_depths.pop_back();
  } else {
    switched_depths.push_back(thread_state.depth);
  }
}

SourceLine current_region_line() {
  return current_mode() == RegionMode::off ? SourceLine() : thread_state.line;
}

int region_depth() { return thread_state.depth; }

void Region::finish(c10::function_ref<void(TensorEdit)> each_result) const {
  if (upcasts_results_) upcast_results(context_, each_result, /*leaves_region=*/true);
  if (!is_observed_ || observed_depth > 1) return;
  std::vector<at::Tensor> results;
  each_result([&](const at::Tensor& result) {
    if (result.defined()) results.push_back(result);
  });
  follow_materializing([&] { context_.observers.on_results(context_, results); });
}

void ask_for_rules() {
  if (idleness.profile != nullptr) idleness.profile->needs_rules = true;
}

void note_lowering() {
  idleness.has_lowered = true;
  ask_for_rules();
}

void note_16_bit_argument() {
  if (idleness.profile != nullptr && !idleness.has_lowered) {
    idleness.profile->is_given_16_bits = true;
  }
}

WeightCopies& thread_weight_copies() {
  thread_local WeightCopies copies;
  return copies;
}

Region::Region(Context& context, RegionMode mode, SourceLine line) : context_(context) {
  if (context.settings().stopwatch && mode != RegionMode::off && c10::GradMode::is_enabled() &&
      !compat::is_in_backward_pass()) {
    stopwatch_ = context.settings().stopwatch.get();
    stopwatch_->start(env::Phase::forward);
  }
  is_observed_ =
      context.observers.on_results && line.file != nullptr && !compat::is_in_backward_pass();
  observed_depth += is_observed_ ? 1 : 0;
  // With no config, an fp32 run on one rank skips no step.
  if (mode != RegionMode::off && thread_state.depth == 0 &&
      (!context.settings().is_fp32() || context.settings().has_config ||
       context.params.has_distributed())) {
    context.buffer_journal.begin_forward();
  }
  if (context.settings().is_fp32()) {
    // An fp32 engine may be called from inside another's region, with its 16-bit tensors.
    if (current_mode() == RegionMode::off) return;
    if (mode == RegionMode::lowered) mode = RegionMode::fp32;
  }
  if (mode == RegionMode::lowered && in_true_scale_node()) mode = RegionMode::fp32;
  register_op_rules();
  context.fusions();  // So that a bad variable is reported here, and not from inside an op.
  if (mode != RegionMode::off && current_mode() == RegionMode::off)
    context.masters.reconcile_watched();
  const bool evaluates = mode != RegionMode::off && evaluates_in_fp32(context, mode);
  if (evaluates) mode = RegionMode::fp32;
  active_ = true;
  outer_evaluates_in_fp32_ = thread_state.evaluates_in_fp32;
  upcasts_results_ = mode == RegionMode::fp32 || current_mode() != RegionMode::lowered;
  outer_mode_ = thread_state.mode;
  outer_line_ = thread_state.line;
  outer_graph_task_ = thread_state.graph_task;
  const compat::ThreadKeys keys = compat::thread_keys();
  outer_included_ = keys.included_ & kOwnKeys;
  outer_excluded_ = keys.excluded_ & kOwnKeys;
  was_idle_ = idleness.is_idle;
  if (mode != RegionMode::off && current_mode() == RegionMode::off) {
    if (thread_state.depth == 0) {
      begin_outermost_region(context, mode, line);
    } else {
      // This region is inside a backward pass or a step that an outer region has called.
      idleness.is_idle = false;
    }
  }

  if (thread_state.depth == 0) context.region_threads.enter();
  thread_state = {mode, line.file != nullptr ? line : outer_line_, compat::current_graph_task(),
                  evaluates, thread_state.depth + 1};
  set_keys(context, mode);
  if (mode == RegionMode::off) {
    stop_watching_writes();
    thread_site_cursor() = {thread_site_cursor().region};
  }
}

Region::~Region() {
  if (stopwatch_ != nullptr) stopwatch_->stop();
  observed_depth -= is_observed_ ? 1 : 0;
  if (!active_) return;
  if (is_switched_off()) switched_depths.pop_back();
  thread_state = {outer_mode_, outer_line_, outer_graph_task_, outer_evaluates_in_fp32_,
                  thread_state.depth - 1};
  compat::ThreadKeys keys = compat::thread_keys();
  keys.included_ = (keys.included_ - kOwnKeys) | outer_included_;
  keys.excluded_ = (keys.excluded_ - kOwnKeys) | outer_excluded_;
  compat::set_thread_keys(keys);
  // An idle region that lowered nothing has made nothing that depends on a tensor's values.
  const bool was_quiet = idleness.is_idle && !idleness.profile->needs_rules;
  idleness.is_idle = was_idle_;
  if (outer_mode_ == RegionMode::off && !was_quiet) stop_watching_writes();
  if (thread_state.depth > 0) return;
  idleness = {};
  context_.region_threads.leave();
}

}  // namespace mezzo::detail::autocast
