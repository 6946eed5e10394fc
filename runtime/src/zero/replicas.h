// Note [Replicas]
// Each rank has its own copy of a buffer, and of a parameter that is not gathered on use. A forward
// pass may write to it from the rank's own batch, as a running mean, a codebook or a data-dependent
// initialisation does, and the ranks would then no longer train one model.
//
// So each backward pass compares checksums of the tensors that were written, and now and then of
// all, since a write through `.data()` or a pointer leaves no trace. A tensor that differs is
// merged at the end of the pass, and from then on whenever it may have been written, with no
// comparison. What the ranks then have depends on how its values came from the batch, and the state
// of a rank's own examples is left alone. See Note [Tracing the batch] and merge_rule.h.
#pragma once

#include <torch/nn/module.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "torch_compat/weak_tensor.h"
#include "zero/batch_trace.h"

namespace mezzo::detail::zero {

class Context;

/// All ranks make the same calls, in the same order.
class Replicas {
 public:
  enum class Kind { parameter, buffer, statistic };

  /// What to merge at the end of one backward pass.
  struct Plan {
    std::vector<std::pair<size_t, at::Tensor>> tensors;
    uint64_t digest = 0;
    bool has_ended_trace = false;
  };

  explicit Replicas(Context& context) : context_(context) {}

  void add(const at::Tensor& tensor, Kind kind, std::string name = "");
  void add_buffers(const torch::nn::Module& model);
  /// Starts to trace the next forward pass, if that is due.
  void trace_if_due();
  void note_batch(size_t examples);
  /// Notes that the ranks have the same values, as after an update or a broadcast.
  void note_agreed(const at::Tensor& tensor);

  /// A number for each tensor, to be sent in the pass's state sync.
  std::vector<int64_t> report();
  /// `reports` are those of all ranks. It takes a round only if checksums are due.
  Plan plan(const std::vector<int64_t>& reports);
  void merge(const Plan& plan);

 private:
  struct Replica {
    compat::WeakTensor tensor;
    Kind kind;
    std::string name;
    int64_t version = -1;
    const void* storage = nullptr;
    /// Whether the ranks had different values when they last compared them.
    bool differs = false;
    /// Whether that was so although no write had been seen.
    bool hides_writes = false;
    /// For how many passes in a row it was written, and the same on all ranks.
    int equal_writes = 0;
    /// For a tensor that is not trained: its values when the ranks last agreed.
    at::Tensor before = {};
    Content content = Content::unknown;
    /// For how many passes it has differed with no trace of its write.
    int64_t untraced_passes = 0;
    bool awaits_merge = false;
    /// Whether the last trace saw all ranks put their samples in the same rows, as in a queue.
    bool shares_rows = false;
    /// Whether any trace saw them choose different rows.
    bool has_own_rows = false;
    /// For a total, until the merge: what this rank's batch has added.
    at::Tensor added = {};
  };

  /// What the ranks together report of one tensor.
  struct Findings {
    bool is_written = false;
    bool is_traced = false;
    bool is_shared = true;
    bool is_gone = true;
    bool knows_rows = true;
    bool has_own_rows = false;
    Content content = Content::unknown;
  };

  static void note_agreed(Replica& replica, const at::Tensor& tensor);
  bool is_comparable(const Replica& replica, const at::Tensor& tensor) const;
  void compare(const std::vector<size_t>& suspects, const std::vector<Findings>& findings);
  std::vector<Findings> read_reports(const std::vector<int64_t>& reports) const;
  /// For a tensor that differs. Returns whether to merge it in this pass.
  bool classify(Replica& replica, const at::Tensor& tensor, const Findings& found);
  void trace_next(int64_t passes) { passes_to_trace_ = std::max(passes_to_trace_, passes); }
  at::Tensor merged_values(Replica& replica, const at::Tensor& values);
  void merge_statistics(const std::vector<at::Tensor>& tensors);

  Context& context_;
  std::vector<Replica> replicas_;
  compat::WeakTensorMap<size_t> indices_;
  int64_t passes_ = 0;
  std::shared_ptr<BatchTrace> trace_ = std::make_shared<BatchTrace>();
  int64_t passes_to_trace_ = 0;
  std::set<std::string> announced_;
};

}  // namespace mezzo::detail::zero
