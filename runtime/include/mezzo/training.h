// Backward, clipping and the optimizer step. Under fp32 with no config each is LibTorch's own.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/optim/optimizer.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <utility>
#include <vector>

#include "mezzo/export.h"

namespace mezzo {

/// A gradient norm that stays on its device. Reading it waits for that device.
class GradientNorm {
 public:
  explicit GradientNorm(std::function<double()> read) : read_(std::move(read)) {}
  double value() const { return read_(); }
  operator double() const { return value(); }

 private:
  std::function<double()> read_;
};

/// The outcome of a step, true if the update was applied. Reading it waits for the device.
class StepResult {
 public:
  explicit StepResult(std::function<bool()> read_skipped)
      : read_skipped_(std::move(read_skipped)) {}
  /// For a step that only added its gradients to those of a later update.
  static StepResult accumulated() { return StepResult(nullptr); }

  /// Whether it was an update, and overflowed.
  bool skipped() const { return read_skipped_ && read_skipped_(); }
  operator bool() const { return read_skipped_ && !read_skipped_(); }

 private:
  std::function<bool()> read_skipped_;
};

/// `loss.backward(...)`, with the loss scaled under fp16. When it returns, the gradients of
/// parameters, inputs and retained tensors are fp32 and at their true scale.
MEZZO_API void backward(const at::Tensor& loss, const at::Tensor& gradient = {},
                        std::optional<bool> retain_graph = std::nullopt, bool create_graph = false,
                        std::optional<at::TensorList> inputs = std::nullopt);

/// The same for `torch::autograd::backward(...)`.
MEZZO_API void backward(const std::vector<at::Tensor>& losses,
                        const std::vector<at::Tensor>& gradients = {},
                        std::optional<bool> retain_graph = std::nullopt, bool create_graph = false,
                        const std::vector<at::Tensor>& inputs = {});

/// mezzo::backward for gradients that no mezzo::step will check. What it adds is always finite:
/// on overflow it runs again at a lower scale, and if none helps it adds zeros and counts a skipped
/// step. Waits for the device. Throws mezzo::Error when that persists.
MEZZO_API void checked_backward(const at::Tensor& loss, const at::Tensor& gradient = {},
                                std::optional<bool> retain_graph = std::nullopt,
                                bool create_graph = false,
                                std::optional<at::TensorList> inputs = std::nullopt);

MEZZO_API void checked_backward(const std::vector<at::Tensor>& losses,
                                const std::vector<at::Tensor>& gradients = {},
                                std::optional<bool> retain_graph = std::nullopt,
                                bool create_graph = false,
                                const std::vector<at::Tensor>& inputs = {});

/// `torch::autograd::grad`, scaled and checked as in mezzo::checked_backward. The results are fp32
/// and at their true scale. With `create_graph`, values that no scale makes finite are returned as
/// they are, for the backward pass through them to find.
MEZZO_API std::vector<at::Tensor> grad(const std::vector<at::Tensor>& outputs,
                                       const std::vector<at::Tensor>& inputs,
                                       const std::vector<at::Tensor>& grad_outputs = {},
                                       std::optional<bool> retain_graph = std::nullopt,
                                       bool create_graph = false, bool allow_unused = false);

/// `parameter.grad()` and `parameter.mutable_grad()`: the full gradient, at its true scale.
MEZZO_API const at::Tensor& gradient(const at::Tensor& parameter);
MEZZO_API at::Tensor& mutable_gradient(const at::Tensor& parameter);

/// `torch::nn::utils::clip_grad_norm_`. If the norm is not finite, every optimizer that holds one
/// of `parameters` skips its next step. Under fp16 that is routine, so it is never an error.
MEZZO_API GradientNorm clip_grad_norm_(const std::vector<at::Tensor>& parameters, double max_norm,
                                       double norm_type = 2.0, bool error_if_nonfinite = false);

inline GradientNorm clip_grad_norm_(std::initializer_list<at::Tensor> parameters, double max_norm,
                                    double norm_type = 2.0, bool error_if_nonfinite = false) {
  return mezzo::clip_grad_norm_(std::vector<at::Tensor>(parameters), max_norm, norm_type,
                                error_if_nonfinite);
}

inline GradientNorm clip_grad_norm_(const at::Tensor& parameter, double max_norm,
                                    double norm_type = 2.0, bool error_if_nonfinite = false) {
  return mezzo::clip_grad_norm_(std::vector<at::Tensor>{parameter}, max_norm, norm_type,
                                error_if_nonfinite);
}

/// `torch::nn::utils::clip_grad_value_`. It cannot hide an overflow from the step.
MEZZO_API void clip_grad_value_(const std::vector<at::Tensor>& parameters, double clip_value);

inline void clip_grad_value_(std::initializer_list<at::Tensor> parameters, double clip_value) {
  mezzo::clip_grad_value_(std::vector<at::Tensor>(parameters), clip_value);
}

inline void clip_grad_value_(const at::Tensor& parameter, double clip_value) {
  mezzo::clip_grad_value_(std::vector<at::Tensor>{parameter}, clip_value);
}

/// `optimizer.step()`, unless one of its gradients overflowed: then nothing changes. Throws
/// mezzo::Error when overflow persists.
MEZZO_API StepResult step(torch::optim::Optimizer& optimizer);

/// `optimizer.step(closure)`. While it runs, mezzo::backward acts as mezzo::checked_backward. With
/// a null closure it is the step above.
MEZZO_API at::Tensor step(torch::optim::Optimizer& optimizer,
                          const torch::optim::Optimizer::LossClosure& closure);

/// mezzo::clip_grad_norm_ and then mezzo::step, with the same results. If `parameters` are the
/// optimizer's, their gradients are measured once, and the update's kernel clips them.
MEZZO_API GradientNorm clip_and_step(torch::optim::Optimizer& optimizer,
                                     const std::vector<at::Tensor>& parameters, double max_norm,
                                     double norm_type = 2.0, bool error_if_nonfinite = false);

inline GradientNorm clip_and_step(torch::optim::Optimizer& optimizer,
                                  std::initializer_list<at::Tensor> parameters, double max_norm,
                                  double norm_type = 2.0, bool error_if_nonfinite = false) {
  return mezzo::clip_and_step(optimizer, std::vector<at::Tensor>(parameters), max_norm, norm_type,
                              error_if_nonfinite);
}

inline GradientNorm clip_and_step(torch::optim::Optimizer& optimizer, const at::Tensor& parameter,
                                  double max_norm, double norm_type = 2.0,
                                  bool error_if_nonfinite = false) {
  return mezzo::clip_and_step(optimizer, std::vector<at::Tensor>{parameter}, max_norm, norm_type,
                              error_if_nonfinite);
}

struct MaxNorm {
  /// Explicit, so that `{}` can only be a closure.
  explicit MaxNorm(double max_norm) : value(max_norm) {}

  double value;
};

/// Clips the L2 norm of all the optimizer's gradients and steps, in fewer passes over memory than
/// mezzo::clip_and_step. Afterwards `.grad()` may hold the clipped or the unclipped values.
MEZZO_API StepResult step(torch::optim::Optimizer& optimizer, MaxNorm max_norm);

/// The scale that the next backward will use; 1 unless the precision is fp16. Waits for the device.
MEZZO_API double loss_scale();

/// Counts skipped steps, and checked passes that gave zeros. Waits for the device.
MEZZO_API int64_t skipped_steps();

}  // namespace mezzo
