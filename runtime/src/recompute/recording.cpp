#include "recompute/recording.h"

#include <algorithm>

#include "amp/custom_backward.h"
#include "amp/true_scale_hooks.h"
#include "autocast/dispatch.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/precision/harm_check.h"
#include "mezzo/error.h"
#include "params/buffer_undo.h"

namespace mezzo::detail::recompute {

namespace {

[[noreturn]] void refuse_replay() {
  throw Error(
      "the body of mezzo::checkpoint did something else when it was called again.\nPass tensors as "
      "arguments, capture none by reference, and do not branch on state that changes.");
}

}  // namespace

void Recording::note_versions() {
  for (size_t i = versions_.size(); i < watched_.size(); ++i) {
    versions_.push_back(
        watched_[i].defined() && !watched_[i].is_inference() ? watched_[i]._version() : -1);
  }
}

void Recording::check_versions(const char* when) const {
  for (size_t i = 0; i < watched_.size(); ++i) {
    if (versions_[i] == -1 || watched_[i]._version() == versions_[i]) continue;
    throw Error(c10::str("a tensor of shape ", watched_[i].sizes(),
                         " that mezzo::checkpoint reads was changed in place ", when,
                         ", so the body cannot be called again.\nChange a clone of it."));
  }
}

void Recording::check_arguments(const std::vector<at::Tensor>& arguments) const {
  const auto is_same = [](const at::Tensor& a, const at::Tensor& b) { return a.is_same(b); };
  if (std::equal(arguments.begin(), arguments.end(), watched_.begin(), watched_.end(), is_same))
    return;
  throw Error(
      "the body of mezzo::checkpoint assigned to an argument, which is a copy.\nReturn that tensor "
      "instead.");
}

void Recording::finish(const std::vector<at::Tensor>& results,
                       std::function<std::vector<at::Tensor>()> replay) {
  if (results.empty()) {
    throw Error(
        "mezzo::checkpoint found no tensor in its body's result, so it could free nothing.\n"
        "Return a tensor, a standard container or a plain struct.");
  }
  replay_ = std::move(replay);
  call_site_.end_first_call();
  for (size_t i = 0; i < results.size(); ++i) {
    if (!span_.made(results[i])) continue;
    const bool may_be_compared = results[i].is_cpu() || call_site_.may_have_drawn();
    made_.push_back({i, results[i].sizes().vec(), {}});
    if (!may_be_compared) continue;
    autocast::follow_materializing([&] { autocast::materialize(results[i]); });
    made_.back().sample = ResultSample(results[i]);
  }
  boundary_ = compat::Subgraph(results, span_).boundary();
  for (const at::Tensor& leaf : compat::leaves_at(boundary_)) watched_.push_back(leaf);
  note_versions();
  if (!boundary_.empty()) check_versions("by the body");
}

// That a generator moved differently proves nothing, since another thread may have drawn while a
// body ran that draws nothing itself. So the results decide.
void Recording::check_results(const std::vector<at::Tensor>& results, bool drew_alike,
                              bool wrote_buffers) const {
  // The two calls may round differently.
  constexpr double kRounding = 0.05;
  const bool may_differ =
      wrote_buffers || call_site_.context().all_sites.decisions_made != decisions_;
  for (const Made& each : made_) {
    const at::Tensor& result = results[each.place];
    // Without a reason for doubt, the host does not wait for a GPU.
    if (drew_alike && (may_differ || !result.is_cpu())) continue;
    if (!each.sample.differs_from(result, drew_alike ? kRounding : 0)) continue;
    throw Error(
        "the body of mezzo::checkpoint gave other values when it was called again, so its "
        "gradients "
        "would be wrong.\n" +
        std::string(drew_alike
                        ? "Draw its random numbers from LibTorch's default generator, and "
                          "pass it any state that changes as an argument."
                        : "It got other random numbers. Give a data loader's threads generators "
                          "of their own, and call eval() only after the backward pass."));
  }
}

std::vector<at::Tensor> Recording::gradients(const std::vector<at::Tensor>& seeds) const {
  Context& context = call_site_.context();
  const at::Tensor scale = amp::take_scale_of_recomputation();
  check_versions("before the backward pass");
  if (module_ != nullptr && module_->is_training() != was_training_) {
    throw Error(
        "a module was switched between train() and eval() after mezzo::checkpoint called it, so it "
        "cannot be called again.\nSwitch it after the backward pass.");
  }
  const params::BufferUndo undo;
  const compat::NodeSpan span;
  std::vector<at::Tensor> results;
  const bool drew_alike = call_site_.enter([&] { results = replay_(); });

  std::vector<at::Tensor> roots, root_seeds;
  for (size_t i = 0; i < seeds.size(); ++i) {
    const auto& [place, shape, sample] = made_[i];
    if (place >= results.size() || !span.made(results[place]) || results[place].sizes() != shape) {
      refuse_replay();
    }
    if (!seeds[i].defined()) continue;
    roots.push_back(results[place]);
    root_seeds.push_back(seeds[i]);
  }
  const compat::Subgraph graph(results, span);
  if (!graph.ends_at(boundary_)) refuse_replay();
  check_results(results, drew_alike, undo.has_seen_writes());
  if (roots.empty()) return std::vector<at::Tensor>(boundary_.size());
  const compat::GraphSurvey body = span.survey(roots);
  if (body.runs_program()) context.sync_counts.recomputes_hooks = true;
  const amp::TrueScaleHooks hooks(body.hooked, scale);
  const amp::TrueScaleFunctions functions(body, scale);
  const autocast::VisibleOps scripts(context, body.has_scripted_nodes);
  return graph.gradients_at(boundary_, roots, root_seeds, c10::GradMode::is_enabled());
}

std::vector<at::Tensor> Recording::replace_graph(std::shared_ptr<Recording> recording,
                                                 std::vector<at::Tensor> results,
                                                 std::function<std::vector<at::Tensor>()> replay) {
  recording->finish(results, std::move(replay));
  compat::Boundary boundary = recording->boundary_;
  if (boundary.empty()) return results;
  std::vector<at::Tensor*> made;
  made.reserve(recording->made_.size());
  for (const Made& each : recording->made_) made.push_back(&results[each.place]);
  compat::replace_subgraph(made, std::move(boundary),
                           [kept = std::move(recording)](const compat::Gradients& seeds) {
                             return kept->gradients(seeds);
                           });
  return results;
}

}  // namespace mezzo::detail::recompute
