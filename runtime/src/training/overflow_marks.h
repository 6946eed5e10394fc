#pragma once

#include "support/weak_tensor.h"
#include "training/gradients.h"

namespace mezzo::detail {

/// One flag on the device for each leaf: its gradient has overflowed since it was last cleared.
///
/// The step checks the values again, but that alone is too late, since clipping by value makes an
/// infinity finite. Marks are per leaf, so that in a GAN each optimizer sees only its own.
class OverflowMarks {
 public:
  /// The gradients that `leaves` already have. Measuring them clears the marks of zeroed ones.
  Gradients before_backward(const std::vector<at::Tensor>& leaves, c10::Device home);
  Gradients after_backward(const std::vector<at::Tensor>& leaves, c10::Device home);
  /// Every parameter must have a gradient.
  Gradients at_step(const std::vector<at::Tensor>& parameters, c10::Device home);

 private:
  struct Record {
    at::Tensor mark;
    bool had_gradient = false;
    /// The last step that saw this leaf, or 0 if a backward has come since, and what it saw.
    int64_t step = 0;
    WeakTensor stepped_gradient;
    int64_t stepped_version = 0;

    int32_t* mark_on(c10::Device device);
  };

  WeakTensorMap<Record> records_;
  int64_t steps_ = 0;
};

}  // namespace mezzo::detail
