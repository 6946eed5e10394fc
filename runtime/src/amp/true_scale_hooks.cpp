#include "amp/true_scale_hooks.h"

#include <ATen/ops/where.h>
#include <torch/csrc/autograd/function.h>

#include <memory>

#include "env/backends.h"

namespace mezzo::detail::amp {
namespace {

using torch::autograd::FunctionPreHook;
using torch::autograd::variable_list;
using HookPointer = std::unique_ptr<FunctionPreHook>;

struct TrueScaleHook : FunctionPreHook {
  TrueScaleHook(HookPointer hook, at::Tensor loss_scale, HeldGradient* holder)
      : wrapped(std::move(hook)), scale(std::move(loss_scale)), held(holder) {}

  variable_list operator()(const variable_list& scaled) override {
    variable_list given;
    std::vector<int64_t> versions;
    for (const at::Tensor& gradient : scaled) {
      given.push_back(gradient.defined() ? to_true_scale(gradient) : gradient);
      versions.push_back(gradient.defined() ? given.back()._version() : 0);
    }
    if (held != nullptr) {
      held->gradients = given;
      return scaled;
    }
    variable_list returned = (*wrapped)(given);
    for (size_t i = 0; i < scaled.size(); ++i) {
      if (!scaled[i].defined() || !returned[i].defined()) continue;
      const bool unchanged = returned[i].is_same(given[i]) && given[i]._version() == versions[i];
      returned[i] = unchanged ? scaled[i] : from_true_scale(returned[i], scaled[i]);
    }
    return returned;
  }

  at::Tensor to_true_scale(const at::Tensor& gradient) const {
    const at::Tensor wide =
        env::is_16_bit(gradient.scalar_type()) ? gradient.to(c10::kFloat) : gradient;
    return scale.defined() ? wide / scale.to(wide.device()) : wide;
  }

  at::Tensor from_true_scale(const at::Tensor& returned, const at::Tensor& original) const {
    if (!scale.defined()) return returned.to(original.scalar_type());
    at::Tensor scaled = (returned * scale.to(returned.device())).to(original.scalar_type());
    if (scaled.layout() != c10::kStrided) return scaled;
    // A hook that clamps must not hide an overflow that only the loss scale caused.
    return at::where(original.isfinite(), scaled, original);
  }

  HookPointer wrapped;
  at::Tensor scale;
  HeldGradient* held;
};

template <class Visit>
void for_each_hook(const std::vector<torch::autograd::Edge>& hooked, Visit visit) {
  for (const torch::autograd::Edge& edge : hooked) {
    for (HookPointer& hook : edge.function->tensor_pre_hooks()) visit(hook, /*retains=*/false);
    for (auto& [output, hook] : edge.function->retains_grad_hooks()) visit(hook, /*retains=*/true);
  }
}

}  // namespace

TrueScaleHooks::TrueScaleHooks(const std::vector<torch::autograd::Edge>& hooked,
                               const at::Tensor& scale, HeldGradients* held, bool holds_all)
    : hooked_(hooked) {
  for_each_hook(hooked_, [&](HookPointer& hook, bool retains) {
    if (!hook) return;
    HeldGradient* holder = (retains || holds_all) && held != nullptr
                               ? &held->emplace_back(HeldGradient{hook.get(), {}})
                               : nullptr;
    hook = std::make_unique<TrueScaleHook>(std::move(hook), scale, holder);
  });
}

MutedHooks::MutedHooks(const std::vector<torch::autograd::Edge>& hooked) {
  hooks_.emplace(hooked, at::Tensor(), &unused_, /*holds_all=*/true);
}

TrueScaleHooks::~TrueScaleHooks() {
  for_each_hook(hooked_, [](HookPointer& hook, bool /*retains*/) {
    if (auto* wrapper = dynamic_cast<TrueScaleHook*>(hook.get())) {
      hook = HookPointer(std::move(wrapper->wrapped));
    }
  });
}

}  // namespace mezzo::detail::amp
