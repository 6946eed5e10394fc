// Note [Replicas]
// Each rank has its own copy of a buffer, and of a parameter that is not gathered on use. A forward
// pass may write to it from the rank's own batch, as a running mean, a codebook or a data-dependent
// initialisation does, and the ranks would then no longer train one model.
//
// So each backward pass compares checksums of the tensors that were written, and now and then of
// all, since a write through `.data()` or a pointer leaves no trace. A tensor that differs is
// merged at the end of the pass, and from then on whenever it may have been written, with no
// comparison. See merge_rule.h for what the ranks then have.
#pragma once

#include <torch/nn/module.h>

#include <cstdint>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "torch_compat/weak_tensor.h"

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
  };

  explicit Replicas(Context& context) : context_(context) {}

  void add(const at::Tensor& tensor, Kind kind, std::string name = "");
  void add_buffers(const torch::nn::Module& model);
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
    at::Tensor unrelated_writes = {};
  };

  static void note_agreed(Replica& replica, const at::Tensor& tensor);
  bool is_comparable(const Replica& replica, const at::Tensor& tensor) const;
  void compare(const std::vector<size_t>& suspects, const std::vector<bool>& written);
  void merge_statistics(const std::vector<at::Tensor>& tensors);

  Context& context_;
  std::vector<Replica> replicas_;
  compat::WeakTensorMap<size_t> indices_;
  int64_t passes_ = 0;
  std::set<std::string> announced_;
};

}  // namespace mezzo::detail::zero
