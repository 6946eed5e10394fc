#pragma once

#include <mutex>
#include <vector>

#include "mezzo/kernels/backend.h"
#include "support/device_value.h"
#include "support/weak_tensor.h"

namespace mezzo::detail {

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
  void before_write(const WrittenBuffer& write);
  void after_write(const at::Tensor& buffer);

  /// If the step that `summary` describes is skipped, puts back the buffers that `parameters` own,
  /// and those that no optimizer does. Statistics that are no longer finite go back in any case:
  /// the forward pass that overflowed may have had no backward.
  void judge(const std::vector<at::Tensor>& parameters,
             const DeviceValue<kernels::GradientSummary>& summary);

  /// Makes the writes that a step has already judged final.
  void start_update();

 private:
  struct Entry {
    at::Tensor saved;
    // Any other write, such as loading a checkpoint, changes one of these and voids the entry.
    const void* memory = nullptr;
    int64_t version = 0;
    WeakTensor owner;
    bool is_statistic = false;
    bool judged = false;

    bool describes(const at::Tensor& buffer) const;
  };

  std::mutex mutex_;
  WeakTensorMap<Entry> entries_;
  /// For each parameter, the number of the last step that held it.
  WeakTensorMap<int64_t> last_steps_;
  int64_t steps_ = 0;
};

BufferJournal& buffer_journal();

}  // namespace mezzo::detail
