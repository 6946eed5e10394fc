// Note [Recomputation]
// The first call builds its graph as usual. One node then takes that graph's place, with an edge to
// everything that the graph led to: arguments, parameters and captured tensors. So the rest of
// mezzo sees every leaf, and `grad`, `inputs` and `create_graph` work as they do without it.
#include "mezzo/recompute.h"

#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/functions/utils.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <algorithm>
#include <unordered_set>

#include "amp/custom_backward.h"
#include "mezzo/error.h"
#include "params/buffer_undo.h"
#include "params/model_registry.h"
#include "recompute/replay.h"
#include "recompute/subgraph.h"
#include "torch_compat/graph_survey.h"
#include "torch_compat/nodes.h"

namespace mezzo::detail {

class Recording {
 public:
  Recording(std::vector<at::Tensor> arguments, const torch::nn::Module* module)
      : context_(arguments),
        module_(module),
        was_training_(module != nullptr && module->is_training()),
        watched_(std::move(arguments)) {
    // The replay sees writes to the buffers of attached models.
    if (module != nullptr) model_registry().add_buffers_of(*module);
    note_versions();
  }

  /// Throws if the call has assigned to an argument, since its caller would not see that.
  void check_arguments(const std::vector<at::Tensor>& arguments) const;
  /// Returns the edges that the results' graph led to, each once.
  torch::autograd::edge_list finish(const std::vector<at::Tensor>& results,
                                    std::function<std::vector<at::Tensor>()> replay);
  bool made(const at::Tensor& result) const {
    return result.defined() && span_.contains(result.grad_fn().get());
  }

  /// `seeds` has a gradient for each of the results that the call made.
  std::vector<at::Tensor> gradients(const std::vector<at::Tensor>& seeds) const;

 private:
  void note_versions();
  void check_versions(const char* when) const;

  CallContext context_;
  /// `replay_` keeps it alive, if the program has let it be shared.
  const torch::nn::Module* module_;
  bool was_training_;
  NodeSpan span_;
  std::function<std::vector<at::Tensor>()> replay_;
  /// Apart from the node's own edges, which an enclosing replay leads elsewhere.
  torch::autograd::edge_list boundary_;

  /// The arguments and the leaves, which the replay must find as they were.
  std::vector<at::Tensor> watched_;
  std::vector<int64_t> versions_;
  /// Of the results that the call made.
  std::vector<std::pair<size_t, std::vector<int64_t>>> places_and_shapes_;
};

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
  context_.end_first_call();
  for (size_t i = 0; i < results.size(); ++i) {
    if (made(results[i])) places_and_shapes_.emplace_back(i, results[i].sizes().vec());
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

std::vector<at::Tensor> Recording::gradients(const std::vector<at::Tensor>& seeds) const {
  const at::Tensor scale = take_scale_of_recomputation();
  check_versions("before the backward pass");
  if (module_ != nullptr && module_->is_training() != was_training_) {
    throw Error(
        "a module was switched between train() and eval() after mezzo::checkpoint called it, so it "
        "cannot be called again.\nSwitch it after the backward pass.");
  }
  const BufferUndo undo;
  const NodeSpan span;
  std::vector<at::Tensor> results;
  context_.enter([&] { results = replay_(); });

  std::vector<at::Tensor> roots, root_seeds;
  for (size_t i = 0; i < seeds.size(); ++i) {
    const auto& [place, shape] = places_and_shapes_[i];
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
  if (roots.empty()) return std::vector<at::Tensor>(boundary_.size());
  GraphSurvey body = scale.defined() ? survey_graph(roots) : GraphSurvey();
  for (std::vector<NodePointer>* nodes : {&body.custom_nodes, &body.recomputations}) {
    const auto is_outside = [&](const NodePointer& node) { return !span.contains(node.get()); };
    nodes->erase(std::remove_if(nodes->begin(), nodes->end(), is_outside), nodes->end());
  }
  const TrueScaleFunctions functions(body, scale);
  return gradients_at(boundary_, exits, roots, root_seeds, c10::GradMode::is_enabled());
}

Recorder::Recorder(std::vector<at::Tensor> arguments, const torch::nn::Module* module)
    : recording_(std::make_unique<Recording>(std::move(arguments), module)) {}

Recorder::~Recorder() = default;

std::vector<at::Tensor> Recorder::finish(std::vector<at::Tensor> results,
                                         const std::vector<at::Tensor>& arguments,
                                         std::function<std::vector<at::Tensor>()> replay) {
  recording_->check_arguments(arguments);
  torch::autograd::edge_list boundary = recording_->finish(results, std::move(replay));
  if (boundary.empty()) return results;
  std::vector<at::Tensor*> made;
  for (at::Tensor& result : results) {
    if (recording_->made(result)) made.push_back(&result);
  }
  const NodePointer node = make_node<RecomputeBackward>(std::move(boundary), std::move(recording_));
  for (at::Tensor* result : made) {
    // Not `detach()`, whose result would keep its base and so the graph.
    *result = result->tensor_data();
    torch::autograd::set_history(*result, node);
  }
  return results;
}

}  // namespace mezzo::detail
