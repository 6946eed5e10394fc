#pragma once

#include "amp/gradients.h"
#include "params/param_state.h"

namespace mezzo::detail::amp {

class Context;

/// One flag on the device for each leaf: its gradient has overflowed since it was last cleared.
///
/// The step checks the values again, but that alone is too late, since clipping by value makes an
/// infinity finite. Marks are per leaf, so that in a GAN each optimizer sees only its own.
class FoundInfFlags {
 public:
  explicit FoundInfFlags(Context& context) : context_(context) {}

  /// Whether the program threw away an overflowed gradient that no step saw, as one does that tests
  /// the norm itself. It waits for the device only if a gradient was changed since its backward.
  bool was_overflow_discarded(const std::vector<at::Tensor>& leaves);
  /// The gradients that `leaves` already have. Measuring them clears the marks of zeroed ones.
  Gradients before_backward(const std::vector<at::Tensor>& leaves, c10::Device home);
  Gradients after_backward(const std::vector<at::Tensor>& leaves, c10::Device home);
  /// Once those have been unscaled.
  void note_versions(const std::vector<at::Tensor>& leaves);
  /// Every parameter must have a gradient.
  Gradients at_step(const std::vector<at::Tensor>& parameters, c10::Device home);

  /// Moves the marks aside, with gradients that wait for a later step. The program may clear its
  /// own.
  void carry(const std::vector<at::Tensor>& parameters);
  void take_back(const std::vector<at::Tensor>& parameters);

  void clear();

 private:
  /// Null if this context has not trained it.
  params::FoundInf* find(const at::Tensor& leaf);

  Context& context_;
  int64_t steps_ = 0;
};

}  // namespace mezzo::detail::amp
