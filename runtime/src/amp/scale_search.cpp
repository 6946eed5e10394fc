#include "amp/scale_search.h"

#include <ATen/ops/full.h>

#include <algorithm>
#include <atomic>

#include "amp/checked_pass.h"
#include "amp/context.h"
#include "amp/true_scale_hooks.h"
#include "autocast/dispatch.h"
#include "autocast/precision/gradient_watch.h"
#include "autocast/precision/samples.h"
#include "autocast/unscaled_backward.h"
#include "torch_compat/node_hooks.h"
#include "torch_compat/nodes.h"

namespace mezzo::detail::amp {
namespace {

bool is_finite_at(Context& context, float loss_scale, bool is_lowest,
                  const zero::BackwardCall& call, const compat::GraphSurvey& graph,
                  const RunBackward& run) {
  const at::Tensor scale =
      at::full({}, loss_scale, call.roots.front().options().dtype(c10::kFloat));
  std::atomic<bool> is_finite{true};
  autocast::GradientWatch watch(context, call.roots, /*seeks_overflow=*/is_lowest);
  compat::NodeHooks drops;
  for (const compat::NodePointer& accumulator : compat::accumulators_behind(call.roots)) {
    drops.before(accumulator, [&](const compat::Gradients& gradients) {
      if (gradients.front().defined() && !autocast::is_all_finite(gradients.front()))
        is_finite = false;
      return compat::Gradients(1);
    });
  }
  const autocast::ScaledBackwardScope scope(context, /*has_scale=*/true);
  const autocast::VisibleOps scripts(context, graph.has_scripted_nodes);
  const MutedHooks hooks(graph.hooked);
  run(call.scaled_seeds(scale), /*retain_graph=*/true);
  if (is_lowest) watch.conclude();
  return is_finite;
}

}  // namespace

void SearchSchedule::plan(const kernels::LossScale& state, const kernels::LossScalePolicy& policy) {
  constexpr int64_t kUpdatesToProve = 32;
  const int64_t since_change = state.clean_updates % policy.growth_interval;
  quiet_steps_ = since_change < kUpdatesToProve ? 0 : policy.growth_interval - since_change;
}

float scale_by_dry_runs(Context& context, const zero::BackwardCall& call,
                        const compat::GraphSurvey& graph, const RunBackward& run, float first,
                        float lowest) {
  // A custom backward function may have side effects, which a dry run would repeat.
  if (!graph.custom_nodes.empty()) return first;
  for (float scale = first;; scale = std::max(scale / 2, lowest)) {
    if (is_finite_at(context, scale, scale <= lowest, call, graph, run)) return scale;
    if (scale <= lowest || !has_finite_roots(call)) return first;
  }
}

}  // namespace mezzo::detail::amp
