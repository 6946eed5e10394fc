#include "recompute/recording.h"

#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>
#include <unordered_set>

#include "amp/custom_backward.h"
#include "amp/true_scale_hooks.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/precision/harm_check.h"
#include "mezzo/error.h"
#include "params/buffer_undo.h"
#include "torch_compat/graph_survey.h"
#include "torch_compat/nodes.h"

namespace mezzo::detail::recompute {

namespace {

[[noreturn]] void refuse_replay() {
  throw Error(
      "the body of mezzo::checkpoint did something else when it was called again.\nPass tensors as "
      "arguments, capture none by reference, and do not branch on state that changes.");
}

class RecomputeBackward : public torch::autograd::Node {
 public:
  RecomputeBackward(torch::autograd::edge_list boundary, std::unique_ptr<Recording> recording)
      : Node(std::move(boundary)), recording_(std::move(recording)) {}

  std::string name() const override { return "mezzo::checkpoint"; }

  void release_variables() override {
    const std::lock_guard lock(mutex_);
    recording_.reset();
  }

 private:
  torch::autograd::variable_list apply(torch::autograd::variable_list&& seeds) override {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<const Recording> recording = recording_;
    lock.unlock();
    TORCH_CHECK(recording, torch::autograd::ERR_BACKWARD_TWICE);
    return recording->gradients(seeds);
  }

  std::shared_ptr<const Recording> recording_;
};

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

torch::autograd::edge_list Recording::finish(const std::vector<at::Tensor>& results,
                                             std::function<std::vector<at::Tensor>()> replay) {
  if (results.empty()) {
    throw Error(
        "mezzo::checkpoint found no tensor in its body's result, so it could free nothing.\n"
        "Return a tensor, a standard container or a plain struct.");
  }
  replay_ = std::move(replay);
  call_site_.end_first_call();
  for (size_t i = 0; i < results.size(); ++i) {
    if (!made(results[i])) continue;
    const bool may_be_compared = results[i].is_cpu() || call_site_.may_have_drawn();
    made_.push_back({i, results[i].sizes().vec(), {}});
    if (!may_be_compared) continue;
    autocast::follow_materializing([&] { autocast::materialize(results[i]); });
    made_.back().sample = ResultSample(results[i]);
  }
  std::unordered_set<torch::autograd::Edge> seen;
  for (const torch::autograd::Edge* exit : exits_of(results, span_)) {
    if (!seen.insert(*exit).second) continue;
    boundary_.push_back(*exit);
    if (const auto* leaf = dynamic_cast<torch::autograd::AccumulateGrad*>(exit->function.get())) {
      watched_.push_back(leaf->variable);
    }
  }
  note_versions();
  if (!boundary_.empty()) check_versions("by the body");
  return boundary_;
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
  const NodeSpan span;
  std::vector<at::Tensor> results;
  const bool drew_alike = call_site_.enter([&] { results = replay_(); });

  std::vector<at::Tensor> roots, root_seeds;
  for (size_t i = 0; i < seeds.size(); ++i) {
    const auto& [place, shape, sample] = made_[i];
    if (place >= results.size() || !results[place].defined() || results[place].sizes() != shape ||
        !span.contains(results[place].grad_fn().get())) {
      refuse_replay();
    }
    if (!seeds[i].defined()) continue;
    roots.push_back(results[place]);
    root_seeds.push_back(seeds[i]);
  }
  const std::vector<torch::autograd::Edge*> exits = exits_of(results, span);
  std::unordered_set<torch::autograd::Edge> reached;
  for (const torch::autograd::Edge* exit : exits) reached.insert(*exit);
  if (reached != std::unordered_set<torch::autograd::Edge>(boundary_.begin(), boundary_.end())) {
    refuse_replay();
  }
  check_results(results, drew_alike, undo.has_seen_writes());
  if (roots.empty()) return std::vector<at::Tensor>(boundary_.size());
  compat::GraphSurvey body = compat::survey_graph(roots);
  for (std::vector<compat::NodePointer>* nodes : {&body.custom_nodes, &body.recomputations}) {
    const auto is_outside = [&](const compat::NodePointer& node) {
      return !span.contains(node.get());
    };
    nodes->erase(std::remove_if(nodes->begin(), nodes->end(), is_outside), nodes->end());
  }
  const auto leads_outside = [&](const torch::autograd::Edge& edge) {
    return !span.contains(edge.function.get());
  };
  body.hooked.erase(std::remove_if(body.hooked.begin(), body.hooked.end(), leads_outside),
                    body.hooked.end());
  if (body.runs_program()) context.sync_counts.recomputes_hooks = true;
  const amp::TrueScaleHooks hooks(body.hooked, scale);
  const amp::TrueScaleFunctions functions(body, scale);
  return gradients_at(context, boundary_, exits, roots, root_seeds, c10::GradMode::is_enabled());
}

std::vector<at::Tensor> replace_graph(std::vector<at::Tensor> results,
                                      torch::autograd::edge_list boundary,
                                      std::unique_ptr<Recording> recording) {
  if (boundary.empty()) return results;
  std::vector<at::Tensor*> made;
  for (at::Tensor& result : results) {
    if (recording->made(result)) made.push_back(&result);
  }
  const compat::NodePointer node =
      compat::make_node<RecomputeBackward>(std::move(boundary), std::move(recording));
  for (at::Tensor* result : made) {
    // Not `detach()`, whose result would keep its base and so the graph.
    *result = result->tensor_data();
    torch::autograd::set_history(*result, node);
  }
  return results;
}

}  // namespace mezzo::detail::recompute
