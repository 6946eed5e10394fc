// Note [Unseen writes]
// A region sees the ops that write to a buffer. It does not see an op outside it, or a write
// through a pointer. To undo those, the buffer must be saved before anyone knows of them.
//
// What is written between a step and the next forward pass is taken to be meant, as a load or a
// schedule is, and stays. The exception is a write that *spoils* the buffer with NaN: a batch may
// pass through a running average before it reaches the first region, or after its step.
//
// A small buffer on the host is compared with its copy at every update, which costs next to
// nothing. Any other is copied only in a *probe*, at updates 1, 2, 4 and so on, and at every update
// once it has a *habit* of changing unseen.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>

namespace mezzo::detail::params {

/// Follows the writes to one buffer that no region sees.
class BufferWatch {
 public:
  /// How many bytes of large buffers the probes of one update may copy.
  static constexpr int64_t kProbeBudget = int64_t{64} << 20;

  static bool can_watch(const at::Tensor& buffer);

  /// Takes the buffer's values as they are, as after a load. A probe takes its bytes from `budget`.
  void restart(const at::Tensor& buffer, int64_t& budget);

  /// Whether the buffer should be saved when a forward pass begins.
  bool is_on() const { return is_on_; }
  bool has_habit() const { return has_habit_; }
  /// Whether this update has had an unseen write, as far as the watch has looked.
  bool has_changed() const { return has_changed_; }

  /// Call it before the update's first seen write, or at its end if it had none.
  void look(const at::Tensor& buffer);
  /// Notes an op's unseen write, which costs no comparison.
  void look_at_version(const at::Tensor& buffer);
  void note_seen_write(const at::Tensor& buffer) { version_ = buffer._version(); }

  /// The values that a skipped step should bring back: the present ones, unless they are spoiled.
  /// Nobody may write to the result. `is_in_forward` is false between steps.
  at::Tensor values_to_keep(const at::Tensor& buffer, bool is_in_forward);

  /// Call it after the step's decision has taken effect.
  void end_update(const at::Tensor& buffer, int64_t& budget);

 private:
  bool has_copy_of(const at::Tensor& buffer) const;

  /// The values at the end of the last update, or at the last values_to_keep().
  at::Tensor copy_;
  const void* memory_ = nullptr;
  int64_t version_ = 0;
  int64_t update_ = 1;
  /// The last update with an unseen write, and how many there have been of late.
  int64_t last_change_ = 0;
  int64_t changes_ = 0;
  bool has_changed_ = false;
  bool has_habit_ = false;
  bool is_probe_ = false;
  bool is_on_ = false;
};

/// Whether two tensors are known to be the same with no wait, which only the host's can be.
bool has_same_bytes(const at::Tensor& a, const at::Tensor& b);

}  // namespace mezzo::detail::params
