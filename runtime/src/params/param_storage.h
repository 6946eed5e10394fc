#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "optim/fused_rules.h"
#include "params/gradient_parts.h"

namespace mezzo::detail::params {

class Masters;

/// What one update of one parameter reads and writes.
struct UpdateTarget {
  /// fp32: the parameter, its master, or this rank's shard of that.
  at::Tensor weights;
  /// Receives the new weights in 16 bits. Undefined if the parameter is fp32.
  at::Tensor rounded;
  ScaledValues gradient;
  /// Equal for parameters that are tied.
  const void* identity = nullptr;
  /// Whether a norm of the parameter is a sum over the ranks.
  bool spans_ranks = false;
  /// Set if only one of weights and optimizer is offloaded. The update works on `staged`, a copy of
  /// the `distant` weights.
  at::Tensor distant = {};
  at::Tensor staged = {};
  /// For staged weights: the parameter's full size, and how many elements to copy at a time.
  int64_t size = 0;
  int64_t bucket_size = 0;
};

/// Where a parameter's values, gradient and optimizer state live. This base class keeps them all in
/// this process, as ordinary tensors. ReplicatedStorage and ShardedStorage in zero/ derive from it.
class ParamStorage {
 public:
  explicit ParamStorage(Masters& masters) : masters_(masters) {}
  ParamStorage(const ParamStorage&) = delete;
  ParamStorage& operator=(const ParamStorage&) = delete;
  virtual ~ParamStorage() = default;

  // Values.

  /// The up-to-date fp32 values, which may be a proxy. Undefined if the parameter has no separate
  /// master and is not sharded.
  virtual at::Tensor read_master(const at::Tensor& parameter);
  /// The master, for the program to write to, or undefined. `pins` is as for Masters::expose.
  virtual at::Tensor expose_master(const at::Tensor& parameter, bool pins);
  /// Called when the program has rebound the `exposed` master to `values`.
  virtual void rebind_master(const at::Tensor& parameter, const at::Tensor& exposed,
                             const at::Tensor& values);
  /// Whether `set_data` or `to` has separated the parameter from its sharded master.
  virtual bool has_left_master(const at::Tensor& /*parameter*/) const { return false; }
  /// Reconnects such a parameter, if the program has rebound it to a saved alias of its master.
  virtual void return_if_restored(const at::Tensor& /*parameter*/) {}

  /// Whether an update has fp32 values to change.
  virtual bool has_fp32_values(const at::Tensor& parameter);

  // Files.

  /// The fp32 proxy through which loaded values must be written. Undefined if they go to the
  /// parameter itself.
  virtual at::Tensor proxy_for_loading(const at::Tensor& /*parameter*/) const { return {}; }
  /// Returns loaded `values`, or if sharded a proxy that keeps this rank's shard. All ranks call
  /// it.
  virtual at::Tensor keep_own_part(const at::Tensor& /*parameter*/, at::Tensor values) {
    return values;
  }

  // Gradients.

  /// The parameter's gradient, not copied. Empty if it has none.
  virtual std::optional<GradientParts> gradient(const at::Tensor& parameter);
  /// Like gradient(), but reduces any local part first, so that it can be clipped. All ranks call
  /// it.
  virtual std::optional<GradientParts> reduced_gradient(const at::Tensor& parameter) {
    return gradient(parameter);
  }
  /// Hands over the gradient's memory to accumulate into. Empty if anything else refers to it.
  virtual std::optional<GradientParts> steal_gradient(const at::Tensor& parameter);
  virtual void set_gradient(const at::Tensor& parameter, GradientParts parts);
  virtual void clamp_gradient(const at::Tensor& parameter, double limit);
  /// Whether the program has dropped or zeroed the gradient since it had that version.
  virtual bool was_gradient_cleared(const at::Tensor& parameter, int64_t version);
  /// A step or the accumulator has consumed the gradient, so clearing it now hides no overflow.
  virtual void note_step() {}
  /// Convert accumulated gradients to and from a checkpoint's tensor. All ranks call them.
  virtual at::Tensor sum_as_tensor(const at::Tensor& /*parameter*/, const GradientParts& sum) {
    return sum.ordinary;
  }
  virtual GradientParts sum_from_tensor(const at::Tensor& parameter, const at::Tensor& sum);

  // Updates.

  /// Whether the kernels on `device` can update it, with this state.
  virtual bool fits_kernels(const at::Tensor& parameter, const optim::StateTensors& state,
                            c10::Device device);
  /// Throws mezzo::Error with `refusal` if the optimizer's own step() cannot update it.
  virtual void allow_own_step(const std::string& /*refusal*/) const {}
  virtual UpdateTarget begin_update(const at::Tensor& parameter);
  /// The elements of optimizer tensor `state` that match UpdateTarget::weights. If `is_new`,
  /// `state` was just made in the shape of those weights.
  virtual float* state_values(const at::Tensor& /*parameter*/, at::Tensor& state, bool /*is_new*/) {
    return state.data_ptr<float>();
  }

 private:
  at::Tensor weights_of(const at::Tensor& parameter);

  Masters& masters_;
};

}  // namespace mezzo::detail::params
