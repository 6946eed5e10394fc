#include "zero/unaveraged_gradient.h"

#include "env/backends.h"
#include "torch_compat/views.h"
#include "zero/layout.h"
#include "zero/reducer.h"
#include "zero/spread.h"

namespace mezzo::detail {

UnaveragedGradient::UnaveragedGradient(const at::Tensor& parameter, at::Tensor gradient)
    : Spread({parameter.numel(), c10::kFloat, parameter.device(), "this gradient"},
             parameter.numel()),
      gradient_(std::move(gradient)) {}

void UnaveragedGradient::cover(const at::Tensor& parameter) {
  at::Tensor& gradient = parameter.mutable_grad();
  if (!is_flat_fp32(gradient, parameter.device()) || !has_same_layout(gradient, parameter)) return;
  gradient = spreads().make<UnaveragedGradient>(parameter, gradient)->window().stand_in(parameter);
}

void UnaveragedGradient::uncover(const at::Tensor& parameter) {
  if (const auto covered =
          spreads().whole_behind<UnaveragedGradient>(parameter.grad(), parameter)) {
    parameter.mutable_grad() = covered->gradient_;
  }
}

void UnaveragedGradient::open(bool /*builds_graph*/) {
  if (window_.memory().defined()) return;
  const at::Tensor flat = flat_view(gradient_);
  Reducer reducer({{number(), flat.numel(), c10::kFloat, flat.numel()}}, {});
  reducer.offer(0, flat);
  reducer.finish();
  window_.open(flat);
  window_.allow_pointers(true);
}

}  // namespace mezzo::detail
