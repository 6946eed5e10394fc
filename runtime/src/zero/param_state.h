#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "config/config.h"
#include "torch_compat/weak_tensor.h"
#include "zero/sharded_gradient.h"
#include "zero/weight_block.h"

namespace mezzo::detail::zero {

class Context;

/// How a parameter came to the ranks' notice. A later one overrules the options of an earlier.
enum class Priority { first_step, layer, model, engine };

/// A parameter that the ranks train together. It is *sharded* if it has a block, and else
/// *replicated*: whole and ordinary on every rank, with a gradient that mezzo averages.
struct ParamState {
  compat::WeakTensor parameter;
  /// The same on all ranks.
  uint64_t number = 0;
  config::Zero options;
  Priority priority = Priority::first_step;
  /// Set during a backward pass of mezzo's, which it tells that the gradient is there.
  std::function<void()> on_gradient;

  std::shared_ptr<WeightBlock> block;
  WeightShard* shard = nullptr;
  /// Only for 16-bit weights.
  std::shared_ptr<ShardedMaster> master;
  /// The gradient from the last backward pass, until a step has seen it.
  std::shared_ptr<ShardedGradient> unstepped;

  /// A replicated gradient that still differs between the ranks.
  bool owes_average = false;
  /// The memory of the last gradient that did not.
  std::optional<c10::weak_intrusive_ptr<c10::StorageImpl>> averaged;

  bool is_sharded() const { return block != nullptr; }
  /// Whether `to`, `set_data` or a load has given a sharded parameter other memory.
  bool is_rebound(const at::Tensor& tensor) const {
    return is_sharded() &&
           (!tensor.has_storage() ||
            tensor.storage().unsafeGetStorageImpl() != block->unsharded().identity() ||
            tensor.numel() != shard->partition.size());
  }
  /// The parameter's fp32 values, as a stand-in.
  at::Tensor precise_values(const at::Tensor& tensor) const {
    return master ? master->unsharded().proxy(tensor) : tensor;
  }
  std::shared_ptr<ShardedGradient> give_gradient(Context& context, const at::Tensor& tensor,
                                                 GradientParts parts = {}) const {
    return ShardedGradient::give(context, tensor, options, block->optimizer_home(),
                                 std::move(parts));
  }

  void note_averaged(const at::Tensor& gradient) {
    averaged.reset();
    if (gradient.defined() && gradient.has_storage()) {
      averaged = gradient.storage().getWeakStorageImpl();
    }
  }
  bool was_averaged(const at::Tensor& gradient) const {
    return averaged && gradient.has_storage() &&
           averaged->_unsafe_get_target() == gradient.storage().unsafeGetStorageImpl();
  }
};

}  // namespace mezzo::detail::zero
