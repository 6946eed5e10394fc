#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "torch_compat/weak_tensor.h"
#include "zero/param_state.h"

namespace mezzo::detail::zero {

class Context;

/// The members, in an order that is the same on every rank. It keeps no parameter alive.
class ParamRegistry {
 public:
  explicit ParamRegistry(Context& context) : context_(context) {}

  /// False until there is a member. Nothing else in this folder need be called before then.
  bool in_use() const { return in_use_; }

  /// Null if it is none.
  std::shared_ptr<ParamState> find(const at::Tensor& parameter);
  /// Also null if it is replicated, or has left its block.
  std::shared_ptr<ParamState> find_sharded(const at::Tensor& parameter);
  std::vector<std::shared_ptr<ParamState>> states();

  std::shared_ptr<ParamState> add(const at::Tensor& parameter);
  /// For members whose parameters are gone on every rank.
  void remove(const std::vector<std::shared_ptr<ParamState>>& gone);

 private:
  Context& context_;
  std::atomic<bool> in_use_{false};
  std::mutex mutex_;
  uint64_t next_number_ = 0;
  std::vector<std::shared_ptr<ParamState>> states_;
  compat::WeakTensorMap<std::weak_ptr<ParamState>> by_parameter_;
};

bool is_sharded(Context& context, const at::Tensor& parameter);

std::vector<at::Tensor> sharded_among(const std::vector<at::Tensor>& parameters);

}  // namespace mezzo::detail::zero
