#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::session {

class Session;

/// Which engine's session updates each parameter. Where two do, it is the one that claimed it last.
class Owners {
 public:
  void claim(const std::vector<at::Tensor>& parameters, const std::shared_ptr<Session>& session) {
    const std::lock_guard lock(mutex_);
    for (const at::Tensor& parameter : parameters) sessions_[parameter] = session;
    const auto is_gone_or_same = [&](const auto& each) {
      return each.expired() || each.lock() == session;
    };
    all_.erase(std::remove_if(all_.begin(), all_.end(), is_gone_or_same), all_.end());
    all_.push_back(session);
  }

  bool has_other_than(const Session& session) {
    const std::lock_guard lock(mutex_);
    return std::any_of(all_.begin(), all_.end(), [&](const auto& each) {
      return !each.expired() && each.lock().get() != &session;
    });
  }

  /// Null if no engine that is still alive has claimed it.
  std::shared_ptr<Session> of(const at::Tensor& parameter) {
    const std::lock_guard lock(mutex_);
    const std::weak_ptr<Session>* session = sessions_.find(parameter);
    return session != nullptr ? session->lock() : nullptr;
  }

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Session>> all_;
  compat::WeakTensorMap<std::weak_ptr<Session>> sessions_;
};

}  // namespace mezzo::detail::session
