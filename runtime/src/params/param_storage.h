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
  /// Gets the new weights in 16 bits. Undefined if the parameter is fp32.
  at::Tensor rounded;
  ScaledValues gradient;
  /// Equal for parameters that are tied.
  const void* identity = nullptr;
  /// Whether a norm of the parameter is a sum over the ranks.
  bool spans_ranks = false;
  /// Set if the weights live on another device than the update, which works on `staged`.
  at::Tensor distant = {};
  at::Tensor staged = {};
  /// For those: the parameter's full size, and how many elements to move at a time.
  int64_t size = 0;
  int64_t bucket_size = 0;
};

/// Where a parameter's values, gradient and optimizer state live. This class keeps them all on this
/// process, as ordinary tensors. zero/ has the replicated and the sharded kind.
class ParamStorage {
 public:
  explicit ParamStorage(Masters& masters) : masters_(masters) {}
  ParamStorage(const ParamStorage&) = delete;
  ParamStorage& operator=(const ParamStorage&) = delete;
  virtual ~ParamStorage() = default;

  // Values.

  /// The fp32 values with every write so far, maybe as a proxy. Undefined if there are none but the
  /// parameter's own.
  virtual at::Tensor read_master(const at::Tensor& parameter);
  /// The same, for the program to write to. `pins` is as for Masters::expose.
  virtual at::Tensor expose_master(const at::Tensor& parameter, bool pins);
  /// The program has given the `exposed` master other memory, with these values.
  virtual void rebind_master(const at::Tensor& parameter, const at::Tensor& exposed,
                             const at::Tensor& values);
  /// Whether `set_data` or `to` has taken the parameter away from a master that cannot follow it.
  virtual bool has_left_master(const at::Tensor& /*parameter*/) const { return false; }
  /// Gives such a parameter its master back, if the program has restored a backup of it.
  virtual void return_if_restored(const at::Tensor& /*parameter*/) {}
  /// Whether these are 16-bit weights that the program takes for fp32 ones.
  virtual bool was_lowered_unasked() const { return false; }
  /// Whether an update has fp32 values to change.
  virtual bool has_fp32_values(const at::Tensor& parameter);

  // Files.

  /// The fp32 proxy through which loaded values must be written. Undefined if they go to the
  /// parameter itself.
  virtual at::Tensor proxy_for_loading(const at::Tensor& /*parameter*/) const { return {}; }
  /// `values`, which have the parameter's shape, or a proxy for this rank's part of them. All ranks
  /// must call it alike.
  virtual at::Tensor keep_own_part(const at::Tensor& /*parameter*/, at::Tensor values) {
    return values;
  }

  // Gradients.

  /// An alias of `.grad()`, if there is one.
  virtual std::optional<GradientParts> gradient(const at::Tensor& parameter);
  /// The same with no local part, so that it can be clipped. All ranks call it.
  virtual std::optional<GradientParts> reduced_gradient(const at::Tensor& parameter) {
    return gradient(parameter);
  }
  /// The gradient's own memory, ready to be added to, if nothing else can reach it.
  virtual std::optional<GradientParts> steal_gradient(const at::Tensor& parameter);
  virtual void set_gradient(const at::Tensor& parameter, GradientParts parts);
  /// Whether the program has dropped or zeroed the gradient since it had that version.
  virtual bool was_gradient_cleared(const at::Tensor& parameter, int64_t version);
  /// A step has seen the gradient, so clearing it now throws nothing away.
  virtual void note_step() {}
  /// Between a sum of gradients and the tensor that a checkpoint holds. All ranks call them.
  virtual at::Tensor sum_as_tensor(const at::Tensor& /*parameter*/, const GradientParts& sum) {
    return sum.ordinary;
  }
  virtual GradientParts sum_from_tensor(const at::Tensor& parameter, const at::Tensor& sum);

  // Updates.

  /// Whether the kernels on `device` can update it, with this state.
  virtual bool fits_kernels(const at::Tensor& parameter, const optim::StateTensors& state,
                            c10::Device device);
  /// Throws mezzo::Error with that text if the optimizer's own step() cannot update it.
  virtual void allow_own_step(const std::string& /*refusal*/) const {}
  virtual UpdateTarget begin_update(const at::Tensor& parameter);
  /// The values of one of the optimizer's tensors that go with UpdateTarget::weights. A new one has
  /// the shape of those.
  virtual float* state_values(const at::Tensor& /*parameter*/, at::Tensor& state, bool /*is_new*/) {
    return state.data_ptr<float>();
  }

 private:
  at::Tensor weights_of(const at::Tensor& parameter);

  Masters& masters_;
};

}  // namespace mezzo::detail::params
