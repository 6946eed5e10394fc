// Note [Recomputation]
// The first call builds its graph as usual. One node then takes that graph's place, with an edge to
// everything that the graph led to: arguments, parameters and captured tensors. So the rest of
// mezzo sees every leaf, and `grad`, `inputs` and `create_graph` work as they do without it.
#pragma once

#include <torch/nn/module.h>

#include <functional>
#include <memory>
#include <vector>

#include "recompute/context.h"
#include "recompute/replay.h"
#include "recompute/result_sample.h"
#include "torch_compat/subgraph.h"

namespace mezzo::detail::recompute {

class Recording {
 public:
  Recording(Context& context, std::vector<at::Tensor> arguments, const torch::nn::Module* module)
      : call_site_(context, arguments),
        module_(module),
        was_training_(module != nullptr && module->is_training()),
        watched_(std::move(arguments)) {
    // The replay can undo writes only to buffers that the journal knows.
    if (module != nullptr) context.buffer_journal.add_module(*module);
    note_versions();
  }

  /// Throws if the call has assigned to an argument, since its caller would not see that.
  void check_arguments(const std::vector<at::Tensor>& arguments) const;
  /// Returns `results`, with one node that owns `recording` in place of the graph that made them.
  static std::vector<at::Tensor> replace_graph(std::shared_ptr<Recording> recording,
                                               std::vector<at::Tensor> results,
                                               std::function<std::vector<at::Tensor>()> replay);

 private:
  void finish(const std::vector<at::Tensor>& results,
              std::function<std::vector<at::Tensor>()> replay);
  /// `seeds` has a gradient for each of the results that the call made.
  std::vector<at::Tensor> gradients(const std::vector<at::Tensor>& seeds) const;
  void note_versions();
  void check_versions(const char* when) const;
  void check_results(const std::vector<at::Tensor>& results, bool drew_alike,
                     bool wrote_buffers) const;

  CallSite call_site_;
  /// `replay_` keeps it alive, if the program has let it be shared.
  const torch::nn::Module* module_;
  bool was_training_;
  compat::NodeSpan span_;
  std::function<std::vector<at::Tensor>()> replay_;
  /// A copy of the node's edges, because an enclosing replay redirects the node's own.
  compat::Boundary boundary_;

  /// The arguments and the leaves, which the replay must find as they were.
  std::vector<at::Tensor> watched_;
  std::vector<int64_t> versions_;

  /// A result that the call made.
  struct Made {
    size_t place;
    std::vector<int64_t> shape;
    ResultSample sample;
  };
  std::vector<Made> made_;
  /// How many sites had moved to fp32 before the first call.
  int64_t decisions_ = call_site_.context().all_sites.decisions_made;
};

}  // namespace mezzo::detail::recompute
