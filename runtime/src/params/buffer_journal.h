#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/nn/module.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "env/device_value.h"
#include "mezzo/kernels/backend.h"
#include "params/param_registry.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::params {

struct WrittenBuffer {
  at::Tensor buffer;
  /// A parameter of the same layer or model, if known. Its optimizer's step judges the write.
  at::Tensor owner;
  /// A norm's running mean or variance, which is never meant to be infinite.
  bool is_statistic = false;
};

/// Forward passes write running statistics before anyone knows that the step will be skipped. The
/// journal keeps each buffer's value from before its first write since it was last judged.
class BufferJournal {
 public:
  explicit BufferJournal(ParamRegistry& params) : params_(params) {}

  void add_model(const torch::nn::Module& model);
  /// For a part of a model. It does nothing if its buffers are all known.
  void add_module(const torch::nn::Module& module);
  bool has_buffers() const { return has_buffers_; }
  /// The attached buffer that a write to `written` changes. Its `buffer` is undefined if none does.
  WrittenBuffer buffer_behind(const at::Tensor& written);

  void before_write(const WrittenBuffer& write);
  void after_write(const at::Tensor& buffer);

  /// For a norm's buffer that may be written with no region to announce it: its value is kept from
  /// now, and again after each verdict.
  void guard(const WrittenBuffer& write);
  /// Keeps the present values of guarded buffers that were loaded or moved.
  void renew_guards();

  /// If the step that `summary` describes is skipped, puts back the buffers that `parameters` own,
  /// and those that no optimizer does. Statistics that are no longer finite go back in any case:
  /// the forward pass that overflowed may have had no backward.
  void end_step(const std::vector<at::Tensor>& parameters,
                const env::DeviceValue<kernels::GradientSummary>& summary);

  /// The same for a checked backward pass over `leaves`. If it passed, buffers that a step has
  /// judged before are left for their next one.
  void end_checked_pass(const std::vector<at::Tensor>& leaves, bool failed, c10::Device device);

  /// Makes the writes that a step has already judged final.
  void start_update();

 private:
  struct Entry {
    at::Tensor saved;
    // Any other write, such as loading a checkpoint, changes one of these and voids the entry.
    const void* memory = nullptr;
    int64_t version = 0;
    compat::WeakTensor owner;
    bool is_statistic = false;
    /// A norm's own forward pass bumps the version of its batch count.
    bool ignores_version = false;
    bool is_decided = false;

    bool describes(const at::Tensor& buffer) const;
  };

  struct Guard {
    compat::WeakTensor owner;
    bool is_statistic = false;
  };

  struct BufferState {
    /// Set if its model is attached: the first parameter of the nearest module that has any.
    std::optional<compat::WeakTensor> owner;
    Entry entry;
    std::optional<Guard> guard;
  };

  void add_buffers(const torch::nn::Module& module, at::Tensor owner);
  bool is_attached(const at::Tensor& buffer);
  /// 0 if no step has held it.
  int64_t last_step_of(const at::Tensor& parameter);
  /// `is_ours(owner)` says whether this verdict is on an entry. Its owner may be undefined.
  void roll_back_if_skipped(const env::DeviceValue<kernels::GradientSummary>& summary,
                            c10::function_ref<bool(const at::Tensor&)> is_ours);

  ParamRegistry& params_;
  std::recursive_mutex mutex_;
  compat::WeakTensorMap<BufferState> buffers_;
  std::atomic<bool> has_buffers_{false};
  std::atomic<bool> has_entries_{false};
  int64_t steps_ = 0;
};

}  // namespace mezzo::detail::params
