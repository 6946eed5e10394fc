// The logged gradient norm is that from before the program's own clips. It is worked out from what
// each clip measured, so it costs no pass over the gradients.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "mezzo/training.h"

namespace mezzo::detail::session {

/// A clip by norm, as it acted on one optimizer's gradients.
struct OwnClip {
  GradientNorm norm;
  double max_norm;
  /// Whether it scaled all of them. If not, `norm` is the L2 norm of those that it did scale.
  bool scaled_all;
};

/// Returns the L2 norm that the gradients had before `clips` left them with `norm`.
double norm_before(const std::vector<OwnClip>& clips, double norm);

/// The clips by norm since the last backward pass.
class OwnClips {
 public:
  void add(const std::vector<at::Tensor>& parameters, GradientNorm norm, double max_norm,
           double norm_type);
  void clear();
  /// Those that acted on the gradients of `parameters`, in their order.
  std::vector<OwnClip> of(const std::vector<at::Tensor>& parameters);

 private:
  struct Call {
    std::unordered_set<const void*> parameters;  ///< Only compared.
    GradientNorm norm;
    double max_norm;
    bool is_l2;
  };

  std::mutex mutex_;
  std::vector<Call> calls_;
};

}  // namespace mezzo::detail::session
