// Note [Tracing the batch]
// Values alone do not tell a moving average from a recurrent state, or a sum from a mean. So the
// ops of a few forward passes are watched, and each storage is marked with how its values follow
// from the batch. Views need no rules, since a mark gives the examples' axis as a stride.
//
// Any tensor that is no parameter or buffer counts as data, and so do random numbers. Data gets
// its axis where it first meets a weight matrix: the dimension with the shared loader's batch size,
// or without such a loader the first.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "torch_compat/weak_tensor.h"
#include "zero/batch_rules.h"

namespace mezzo::detail::zero {

/// What a buffer holds after a forward pass. If the ranks' traces differ, the last of these counts.
enum class Content {
  unknown,
  /// Values of single examples, but not a row for each, as in a queue.
  samples,
  /// A row for each example of the rank's batch.
  state,
  /// `old + sum` or `decay * old + (1 - decay) * sum`, for a sum over data. That is the batch if
  /// the ranks differ.
  total_of_data,
  /// The same, for a sum that is known to be over the batch, or for the batch's size.
  total_of_batch,
  /// The largest or the smallest value so far.
  maximum,
  minimum,
  /// Anything else that was reduced over the batch.
  statistic,
  /// One that gathers sums or numbers in another way, such as `sum / size`. It may be the divisor
  /// of a total, and would not fit the sum of all ranks' parts of that.
  running_count,
};

/// Watches the ops of the thread that starts it.
class BatchTrace : public std::enable_shared_from_this<BatchTrace> {
 public:
  /// The size of the share that a shared loader has just dealt.
  void note_batch(int64_t examples) { dealt_ = examples; }
  /// Whether `tensor` could have a row for each example. All ranks get the same answer.
  bool fits_batch(const at::Tensor& tensor) const;

  /// Forgets all marks, and watches until stop(). The tensors are all that are not data.
  void start(const std::vector<at::Tensor>& parameters, const std::vector<at::Tensor>& buffers);
  /// Returns whether this thread has been watched all the time since start().
  bool stop();
  /// Whether it has given up, as in a long evaluation.
  bool is_exhausted();
  /// Frees what the two calls below need.
  void clear();

  Content content_of(const at::Tensor& buffer);
  /// For a total: what this rank's batch has added to it.
  at::Tensor added_to(const at::Tensor& buffer);

 private:
  /// An op's use of a parameter or a buffer, through some view.
  struct Read {
    std::vector<int64_t> sizes;
    std::vector<int64_t> strides;
    bool precedes_batch;
  };
  /// A parameter or a buffer.
  struct Member {
    bool is_weight = false;
    bool is_trained = false;
    std::vector<Read> reads = {};
    /// Its values before the pass wrote to it.
    at::Tensor before = {};
  };
  struct Entry {
    /// It keeps the address from being used again.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    Mark mark = {};
    /// Whether one op has written all of it.
    bool is_filled = false;
    compat::WeakTensor member = {};
  };
  struct Call;

  static std::unique_ptr<at::ObserverContext> on_op_start(const at::RecordFunction& op);
  static void on_op_end(const at::RecordFunction& op, at::ObserverContext* observed);
  std::unique_ptr<Call> begin_call(const c10::OperatorHandle& op,
                                   c10::ArrayRef<const c10::IValue> arguments);
  void end_call(const Call& call, const at::Tensor& result);
  void find_examples(const at::Tensor& data, Mark& mark);
  int64_t examples() const { return dealt_ > 0 ? dealt_.load() : guessed_; }
  void keep_values(const Entry& entry, int64_t most_elements);
  Content content_of_running(const at::Tensor& buffer, const Mark& mark,
                             const Member& member) const;
  bool is_state(const at::Tensor& buffer, const Entry& entry, const Member& member) const;
  Entry& entry_of(const at::Tensor& tensor);
  Member* member_of(const Entry& entry);

  std::atomic<int64_t> dealt_{0};
  std::atomic<std::thread::id> thread_;
  std::mutex mutex_;
  /// Without a shared loader: the batch size that this pass seems to have.
  int64_t guessed_ = 0;
  int64_t calls_ = 0;
  compat::WeakTensorMap<Member> members_;
  std::unordered_map<const c10::StorageImpl*, Entry> entries_;
};

}  // namespace mezzo::detail::zero
