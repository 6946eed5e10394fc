// Note [Tracing the batch]
// Values alone do not tell a moving average from a recurrent state, or a sum from a mean. So the
// ops of a few forward passes are watched, and each storage is marked with how its values follow
// from the batch. Views need no rules, since a mark gives the examples' axis as a stride.
//
// Any tensor that is no parameter or buffer counts as data, and so do random numbers. Data gets
// its axis where it first meets a weight matrix: the dimension with the shared loader's batch size,
// or without such a loader the first.
//
// Buffers depend on each other. A sum must be merged as its count is, and the position in a queue
// must move by the rows that the merged queue gains, which are those of one rank.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/record_function.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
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
  /// The same, for a sum that is known to be over the batch, or for the batch's size. The pass may
  /// have replaced the old values first.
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
  /// Frees what the calls below need.
  void clear();

  Content content_of(const at::Tensor& buffer);
  /// For a total: what this rank's batch has added to it.
  at::Tensor added_to(const at::Tensor& buffer);
  /// A digest of the rows that the pass has overwritten, or 0 if it wrote in any other way.
  uint64_t rows_put_in(const at::Tensor& buffer);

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
    /// Its values before the pass wrote to it, or after the pass last reset it.
    at::Tensor before = {};
    /// Set if the pass has given it values that are not the batch's. It is 0 unless they are known.
    std::optional<double> reset_to = {};
    /// See rows_put_in().
    std::optional<uint64_t> rows_put = {};
    Content content = Content::unknown;
    /// For a total: whether it has nothing but this batch's part.
    bool starts_total = false;
  };
  /// What earlier passes have shown of a buffer.
  struct History {
    bool was_total = false;
    bool is_position = false;
  };
  /// A buffer, as a pass has left it.
  struct Outcome {
    at::Tensor buffer;
    const Mark& mark;
    Member& member;
    bool is_filled;
    bool may_be_position = false;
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
  void note_reset(Entry& entry);
  void note_rows(const TracedCall& call, c10::ArrayRef<const c10::IValue> arguments,
                 const at::Tensor& written);
  void find_contents();
  void find_positions(std::vector<Outcome>& outcomes);
  void find_started_totals(std::vector<Outcome>& outcomes);
  Content content_alone(const at::Tensor& buffer, const Entry& entry, const Member& member) const;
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
  /// The buffers that this pass has read as a number or used as indices.
  std::set<const void*> selecting_;
  bool has_contents_ = false;
  compat::WeakTensorMap<History> histories_;
};

}  // namespace mezzo::detail::zero
