// Follows attention that is written by hand, from its first product to its softmax. The ops on the
// way are deferred as usual, that product included, so if the last product can run as LibTorch's
// fused attention (attention.h), the scores are never computed.
#pragma once

#include <optional>
#include <vector>

#include "autocast/op_arguments.h"
#include "autocast/op_traits.h"
#include "torch_compat/nodes.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::autocast {

class Context;

/// A tensor that must not be written before the attention runs.
struct Unwritten {
  explicit Unwritten(const at::Tensor& given) : tensor(given), version(given._version()) {}
  bool still_holds() const { return tensor._version() == version; }

  at::Tensor tensor;
  int64_t version;
};

/// How a tensor follows from `queries.matmul(keys)`.
struct Scores {
  struct Mask {
    Unwritten values;
    /// With this, `values` says where it is written. Without it, they are added.
    std::optional<double> fill;
  };

  Unwritten queries;
  Unwritten keys;
  double scale = 1;
  std::vector<Mask> masks = {};
  bool are_probabilities = false;
  /// The nodes of the ops so far.
  std::vector<compat::NodePointer> history = {};
};

/// Null unless the tensor holds scores, and has not been written since.
const Scores* scores_in(const at::Tensor& tensor);

/// Lives across one of the program's ops in a region, and notes what it does to scores.
class ScoresStep {
 public:
  ScoresStep(Context& context, const OpTraits& op, const OpArguments& arguments);

  /// Whether the op is a first product, which should be deferred.
  bool begins_scores() const { return begins_scores_; }

  /// `stack` ends with the result.
  void finish(const std::vector<c10::IValue>& stack);

 private:
  void follow(Context& context, const OpTraits& op, const OpArguments& arguments);

  std::optional<Scores> next_;
  bool begins_scores_ = false;
};

/// Call it when this thread's region ends.
void forget_scores();

}  // namespace mezzo::detail::autocast
