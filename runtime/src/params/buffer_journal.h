#pragma once

#include <c10/core/GradMode.h>
#include <c10/util/FunctionRef.h>
#include <torch/nn/module.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <vector>

#include "env/device_value.h"
#include "mezzo/kernels/backend.h"
#include "params/buffer_watch.h"
#include "params/param_registry.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail::params {

struct WrittenBuffer {
  at::Tensor buffer;
  /// A parameter of the same layer or model, if known. Skipping its step undoes the write.
  at::Tensor owner;
  /// A norm's running mean or variance, which is never meant to be infinite.
  bool is_statistic = false;
};

/// Undoes the buffer writes of skipped steps. A forward pass writes running statistics before
/// anyone knows that the step will be skipped, so the journal saves each buffer before its first
/// write since the last step decision. For writes that it is not told of, see Note [Unseen writes].
class BufferJournal {
 public:
  explicit BufferJournal(ParamRegistry& params) : params_(params) {}

  void add_model(const torch::nn::Module& model);
  /// Adds a submodule's buffers, unless all of them are already known.
  void add_module(const torch::nn::Module& module);
  bool has_buffers() const { return has_buffers_; }
  /// The attached buffer that a write to `written` changes. Its `buffer` is undefined if none does.
  WrittenBuffer buffer_behind(const at::Tensor& written);

  /// Call it wherever a forward pass may begin. Only the first call after a decision does anything.
  void begin_forward() {
    if (has_buffers_ && !is_in_forward_ && c10::GradMode::is_enabled()) save_watched();
  }

  void before_write(const WrittenBuffer& write);
  void after_write(const at::Tensor& buffer);

  /// Protects a norm's buffer that may be written outside any region, where no hook sees the write.
  /// Its value is saved now, and again after each step decision.
  void guard(const WrittenBuffer& write);
  /// Call it after a load or a move, whose values no skipped step may undo.
  void renew_guards();

  /// If the step that `summary` describes is skipped, puts back the buffers that `parameters` own,
  /// and those that no optimizer does. Statistics that are no longer finite go back in any case:
  /// the forward pass that overflowed may have had no backward.
  void end_step(const std::vector<at::Tensor>& parameters,
                const env::DeviceValue<kernels::GradientSummary>& summary);

  /// Like end_step(), for a checked backward pass over `leaves`. If the pass did not fail, buffers
  /// that belong to an optimizer wait for its next step.
  void end_checked_pass(const std::vector<at::Tensor>& leaves, bool failed, c10::Device device);

  /// Call it before a backward pass. Drops the saved values whose step decision has been made.
  void start_update();

 private:
  struct Entry {
    at::Tensor saved;
    // A write such as a load changes one of these, and voids the entry.
    const void* memory = nullptr;
    int64_t version = 0;
    compat::WeakTensor owner;
    bool is_statistic = false;
    /// A norm's own forward pass bumps the version of its batch count.
    bool ignores_version = false;
    bool is_decided = false;
    /// False if only the watch has asked for the entry.
    bool has_seen_write = false;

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
    BufferWatch watch;

    bool is_watched(const at::Tensor& buffer) const {
      return owner && !guard && BufferWatch::can_watch(buffer);
    }
    bool has_open_entry() const { return entry.saved.defined() && !entry.is_decided; }
  };

  /// Makes the entry hold what a skipped step should bring back, whatever was written unseen.
  void update_entry(const at::Tensor& buffer, BufferState& state);
  void save_watched();
  void save_guarded();
  void end_watches();

  void add_buffers(const torch::nn::Module& module, at::Tensor owner);
  bool is_attached(const at::Tensor& buffer);
  /// The number of the last step that included `parameter`, or 0.
  int64_t last_step_of(const at::Tensor& parameter);
  /// `is_ours(owner)` says whether this decision applies to a buffer. `owner` may be undefined.
  void roll_back_if_skipped(const env::DeviceValue<kernels::GradientSummary>& summary,
                            c10::function_ref<bool(const at::Tensor&)> is_ours);

  ParamRegistry& params_;
  std::recursive_mutex mutex_;
  compat::WeakTensorMap<BufferState> buffers_;
  std::atomic<bool> has_buffers_{false};
  std::atomic<bool> has_entries_{false};
  /// From the start of a forward pass to the next decision.
  std::atomic<bool> is_in_forward_{false};
  std::optional<env::DeviceSummary> last_decision_;
  /// What is left for the probes of this update.
  int64_t probe_budget_ = BufferWatch::kProbeBudget;
  int64_t steps_ = 0;
};

}  // namespace mezzo::detail::params
