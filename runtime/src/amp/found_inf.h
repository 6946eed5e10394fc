#pragma once

#include "amp/gradients.h"
#include "params/param_state.h"

namespace mezzo::detail::amp {

class Context;

/// Keeps each leaf's found_inf flag on the device. A flag is set if the leaf's gradient has
/// overflowed since it was last cleared.
///
/// The step checks the values again, but that alone is too late, since clipping by value makes an
/// infinity finite. Flags are per leaf, so that in a GAN each optimizer sees only its own.
class FoundInfFlags {
 public:
  explicit FoundInfFlags(Context& context) : context_(context) {}

  /// Whether the program threw away an overflowed gradient that no step saw, as one does that tests
  /// the norm itself. It waits for the device only if a gradient was changed since its backward.
  bool was_overflow_discarded(const std::vector<at::Tensor>& leaves);
  /// Returns the gradients that `leaves` already have. Measuring a zeroed one clears its flag.
  Gradients before_backward(const std::vector<at::Tensor>& leaves, c10::Device home);
  Gradients after_backward(const std::vector<at::Tensor>& leaves, c10::Device home);
  /// Call it after unscaling, so that later changes to the gradients are known to be the program's.
  void note_versions(const std::vector<at::Tensor>& leaves);
  /// Every parameter must have a gradient.
  Gradients at_step(const std::vector<at::Tensor>& parameters, c10::Device home);
  /// Call it if the step itself then changes their gradients, which does not outdate the flags.
  void note_stepped(const std::vector<at::Tensor>& parameters);

  /// Sets the flags aside while their gradients wait in an accumulated sum, so that they survive
  /// the program's `zero_grad()`. take_back() restores them.
  void carry(const std::vector<at::Tensor>& parameters);
  void take_back(const std::vector<at::Tensor>& parameters);

  void clear();

 private:
  /// Null if `leaf` has had no backward pass in this context.
  params::FoundInf* find(const at::Tensor& leaf);

  Context& context_;
  int64_t steps_ = 0;
};

}  // namespace mezzo::detail::amp
