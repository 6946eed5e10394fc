// What 16 bits do to a backward pass. Repeating it in fp32 would triple a check's cost. A weight's
// gradient is linear in that of its layer's result, so the size of its rounding follows from norms.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/util/FunctionRef.h>

#include <memory>
#include <mutex>
#include <optional>

#include "autocast/precision/sites.h"

namespace mezzo::detail::autocast {

/// For each fp16 product, so that a gradient that overflows can be traced to its site.
void watch_gradient(const at::Tensor& result, Site& site);
/// For a product that a check has followed. `input_squares` is the sum of squares of one column of
/// its input, on average.
void watch_gradient_closely(const at::Tensor& result, Site& site, double input_squares);

/// Calls `run`. A GradientWatch that looks at single ops sees this one.
void watch_backward_op(const c10::OperatorHandle& op, torch::jit::Stack& stack,
                       c10::function_ref<void()> run);

/// Lives through one attempt at a backward pass. It does nothing unless a check has followed part
/// of the graph, or it `seeks_overflow`.
class GradientWatch {
 public:
  /// `seeks_overflow` is for the lowest loss scale, where only fp32 can still help.
  GradientWatch(const std::vector<at::Tensor>& roots, bool seeks_overflow);
  GradientWatch(const GradientWatch&) = delete;
  GradientWatch& operator=(const GradientWatch&) = delete;
  ~GradientWatch();

  /// After the attempt. It moves the sites whose gradients were harmed.
  void conclude();

  struct State;

 private:
  /// Engines on other threads may have passes of their own.
  std::unique_lock<std::mutex> turn_to_see_ops_;
  std::shared_ptr<State> state_;
  std::optional<c10::impl::IncludeDispatchKeyGuard> sees_ops_;
};

}  // namespace mezzo::detail::autocast
