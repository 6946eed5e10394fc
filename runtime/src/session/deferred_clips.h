#pragma once

#include <array>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::session {

/// One of the program's clips.
struct Clip {
  enum class Kind { by_value, by_norm };

  Kind kind;
  std::function<void(const std::vector<at::Tensor>& parameters)> call_again;
};

/// A program may clip only when it sees a large norm. If that was not in the last micro-batch, the
/// clip is still owed to the whole gradient.
class DeferredClips {
 public:
  void defer(const std::vector<at::Tensor>& parameters, const Clip& clip) {
    const auto deferred = std::make_shared<Deferred>(
        Deferred{clip, std::vector<compat::WeakTensor>(parameters.begin(), parameters.end())});
    for (const at::Tensor& parameter : parameters) slot(parameter, clip.kind) = deferred;
  }

  void cancel(const std::vector<at::Tensor>& parameters, Clip::Kind kind) {
    for (const at::Tensor& parameter : parameters) slot(parameter, kind) = nullptr;
  }

  /// Makes each clip that is owed to one of `parameters`, once.
  void run(const std::vector<at::Tensor>& parameters) {
    for (const Clip::Kind kind : {Clip::Kind::by_value, Clip::Kind::by_norm}) {
      for (const at::Tensor& parameter : parameters) {
        const std::shared_ptr<const Deferred> deferred = slot(parameter, kind);
        if (!deferred) continue;
        std::vector<at::Tensor> alive;
        for (const compat::WeakTensor& each : deferred->parameters) {
          if (!each.expired()) alive.push_back(each.lock());
        }
        cancel(alive, kind);
        deferred->clip.call_again(alive);
      }
    }
  }

  void forget(const std::vector<at::Tensor>& parameters) {
    for (const at::Tensor& parameter : parameters) clips_.erase(parameter);
  }

 private:
  struct Deferred {
    Clip clip;
    std::vector<compat::WeakTensor> parameters;
  };

  std::shared_ptr<const Deferred>& slot(const at::Tensor& parameter, Clip::Kind kind) {
    return clips_[parameter][static_cast<size_t>(kind)];
  }

  compat::WeakTensorMap<std::array<std::shared_ptr<const Deferred>, 2>> clips_;
};

}  // namespace mezzo::detail::session
