#include "amp/true_scale_hooks.h"

#include <ATen/ops/where.h>

#include "env/backends.h"

namespace mezzo::detail::amp {
namespace {

struct TrueScaleHook {
  compat::Gradients operator()(const compat::Gradients& scaled) const {
    compat::Gradients given;
    std::vector<int64_t> versions;
    for (const at::Tensor& gradient : scaled) {
      given.push_back(gradient.defined() ? to_true_scale(gradient) : gradient);
      versions.push_back(gradient.defined() ? given.back()._version() : 0);
    }
    if (held != nullptr) {
      held->gradients = given;
      return scaled;
    }
    compat::Gradients returned = wrapped(given);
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

  compat::Hook wrapped;
  at::Tensor scale;
  HeldGradient* held;
};

}  // namespace

TrueScaleHooks::TrueScaleHooks(const std::vector<compat::NodePointer>& hooked,
                               const at::Tensor& scale, HeldGradients* held)
    : ReplacedTensorHooks(hooked, [&](const compat::Hook& original, bool retains) {
        const bool holds = retains && held != nullptr;
        return TrueScaleHook{original, scale,
                             holds ? &held->emplace_back(HeldGradient{original, {}}) : nullptr};
      }) {}

MutedHooks::MutedHooks(const std::vector<compat::NodePointer>& hooked)
    : ReplacedTensorHooks(hooked, [](const compat::Hook& /*original*/, bool /*retains*/) {
        return [](const compat::Gradients& gradients) { return gradients; };
      }) {}

}  // namespace mezzo::detail::amp
