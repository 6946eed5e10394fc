#include "zero/unaveraged_gradient.h"

#include "env/backends.h"
#include "torch_compat/views.h"
#include "zero/context.h"
#include "zero/layout.h"
#include "zero/reducer.h"

namespace mezzo::detail::zero {

UnaveragedGradient::UnaveragedGradient(Context& context, const at::Tensor& parameter,
                                       at::Tensor gradient)
    : ShardedTensor(context, {parameter.numel(), c10::kFloat, parameter.device(), "this gradient"},
                    parameter.numel()),
      gradient_(std::move(gradient)) {}

void UnaveragedGradient::cover(Context& context, const at::Tensor& parameter) {
  at::Tensor& gradient = parameter.mutable_grad();
  if (!env::is_flat_fp32(gradient, parameter.device()) ||
      !compat::has_same_layout(gradient, parameter))
    return;
  gradient = context.sharded_tensors.make<UnaveragedGradient>(parameter, gradient)
                 ->unsharded()
                 .proxy(parameter);
}

void UnaveragedGradient::uncover(Context& context, const at::Tensor& parameter) {
  if (const auto covered =
          context.sharded_tensors.full_behind<UnaveragedGradient>(parameter.grad(), parameter)) {
    parameter.mutable_grad() = covered->gradient_;
  }
}

void UnaveragedGradient::unshard(Use /*use*/) {
  if (unsharded_.memory().defined()) return;
  const at::Tensor flat = flat_view(gradient_);
  Reducer reducer(context_, {{number(), flat.numel(), c10::kFloat, flat.numel()}}, {});
  reducer.offer(0, flat);
  reducer.finish();
  unsharded_.unshard(flat);
  unsharded_.allow_pointers(true);
}

}  // namespace mezzo::detail::zero
