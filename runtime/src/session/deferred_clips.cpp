#include "session/deferred_clips.h"

#include "session/context.h"

namespace mezzo::detail::session {
namespace {

std::shared_ptr<const DeferredClip>& slot_of(Context& context, const at::Tensor& parameter,
                                             Clip::Kind kind) {
  return context.training(parameter).deferred_clips[static_cast<size_t>(kind)];
}

}  // namespace

void defer_clip(Context& context, const std::vector<at::Tensor>& parameters, const Clip& clip) {
  const auto deferred = std::make_shared<DeferredClip>(
      DeferredClip{clip, std::vector<compat::WeakTensor>(parameters.begin(), parameters.end())});
  for (const at::Tensor& parameter : parameters) slot_of(context, parameter, clip.kind) = deferred;
}

void cancel_clip(Context& context, const std::vector<at::Tensor>& parameters, Clip::Kind kind) {
  for (const at::Tensor& parameter : parameters) slot_of(context, parameter, kind) = nullptr;
}

void run_deferred_clips(Context& context, const std::vector<at::Tensor>& parameters) {
  for (const Clip::Kind kind : {Clip::Kind::by_value, Clip::Kind::by_norm}) {
    for (const at::Tensor& parameter : parameters) {
      const std::shared_ptr<const DeferredClip> deferred = slot_of(context, parameter, kind);
      if (!deferred) continue;
      std::vector<at::Tensor> alive;
      for (const compat::WeakTensor& each : deferred->parameters) {
        if (!each.expired()) alive.push_back(each.lock());
      }
      cancel_clip(context, alive, kind);
      deferred->clip.call_again(alive);
    }
  }
}

}  // namespace mezzo::detail::session
