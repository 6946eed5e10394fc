#include "session/own_clips.h"

#include <cmath>
#include <utility>

#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::session {

double norm_before(const std::vector<OwnClip>& clips, double norm) {
  for (auto clip = clips.rbegin(); clip != clips.rend(); ++clip) {
    const double measured = clip->norm.value();
    const double factor = clip->max_norm / (measured + 1e-6);  // As LibTorch computes it.
    const bool has_scaled = factor > 0 && factor < 1;
    if (!has_scaled) continue;
    norm = clip->scaled_all ? norm / factor
                            : std::sqrt(norm * norm + measured * measured * (1 - factor * factor));
  }
  return norm;
}

void OwnClips::add(const std::vector<at::Tensor>& parameters, GradientNorm norm, double max_norm,
                   double norm_type) {
  Call call{{}, std::move(norm), max_norm, norm_type == 2};
  for (const at::Tensor& parameter : parameters) {
    if (parameter.grad().defined()) call.parameters.insert(compat::identity_of(parameter));
  }
  const std::lock_guard lock(mutex_);
  calls_.push_back(std::move(call));
}

void OwnClips::clear() {
  const std::lock_guard lock(mutex_);
  calls_.clear();
}

std::vector<OwnClip> OwnClips::of(const std::vector<at::Tensor>& parameters) {
  const std::lock_guard lock(mutex_);
  if (calls_.empty()) return {};
  std::unordered_set<const void*> with_gradient;
  for (const at::Tensor& parameter : parameters) {
    if (parameter.grad().defined()) with_gradient.insert(compat::identity_of(parameter));
  }
  std::vector<OwnClip> clips;
  for (const Call& call : calls_) {
    size_t shared = 0;
    for (const void* each : call.parameters) shared += with_gradient.count(each);
    const bool scaled_all = shared == with_gradient.size();
    if (scaled_all || (call.is_l2 && shared == call.parameters.size()))
      clips.push_back({call.norm, call.max_norm, scaled_all});
  }
  return clips;
}

}  // namespace mezzo::detail::session
