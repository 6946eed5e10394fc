// The one thread that talks to other ranks, so that the rest can compute. See Note [Rounds].
#pragma once

#include <c10/core/Stream.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <optional>

#include "distributed/backend.h"
#include "env/job.h"
#include "env/once.h"

namespace mezzo::detail::distributed {

/// Runs on the communication thread and its stream, after the work already on the caller's stream.
using Collective = std::function<void(Backend&)>;

/// What a barrier reports about the ranks that reached it with the same key.
struct BarrierResult {
  int first_rank = 0;
  bool any_failed = false;
};

/// A handle to a request in flight, like c10d::Work. It keeps the request's tensors alive.
class Work {
 public:
  Work() = default;
  Work(Work&&) = default;
  Work& operator=(Work&& other) noexcept {
    std::swap(task_, other.task_);
    return *this;
  }
  /// Waits, since the request may still be writing to those tensors.
  ~Work();

  /// Afterwards the stream that made the request may use the results, and further calls do nothing.
  /// Throws mezzo::Error if the ranks disagree.
  void wait();

 private:
  friend class CommunicationThread;
  struct Task;

  std::shared_ptr<Task> task_;
};

class CommunicationThread : public std::enable_shared_from_this<CommunicationThread> {
 public:
  explicit CommunicationThread(env::Job& job) : job_(job) {}

  /// Sends this rank's shard of the tensor that `key` names. `full` receives the gathered tensor,
  /// and is undefined unless this rank asked for it.
  using Server = std::function<void(Backend& backend, uint64_t key, const at::Tensor& full)>;

  /// The device on which tensors must be to be sent.
  c10::Device device() {
    return device_.get([&] { return job_.device(); });
  }
  int terms();
  /// An all-gather or a reduce-scatter of P elements counts P.
  int64_t elements_moved() const { return backend_.elements_moved(); }

  /// `collective` runs once all ranks have submitted the same `activity` and `key`.
  [[nodiscard]] Work submit(std::string_view activity, uint64_t key, Collective collective);
  /// Gathers the sharded tensor `key` into `full`. The other ranks need not call this: they send
  /// their shards when they next make any request.
  [[nodiscard]] Work read(uint64_t key, at::Tensor full);
  void serve_with(Server server);
  BarrierResult barrier(uint64_t key, bool has_failed = false);

  /// Throws mezzo::Error with `reason`, and makes all later requests on this rank throw it too.
  [[noreturn]] void give_up(const std::string& reason);

 private:
  using Task = Work::Task;

  void start();
  Work enqueue(std::shared_ptr<Task> task, bool uses_stream = true);
  void note_streams(Task& task);
  void wait_for_caller(const Task& task);
  void serve(uint64_t key, const at::Tensor& full);
  void run_thread(std::promise<void>& connected);
  /// Returns whether `task` is done.
  bool take_round(Task& task);
  void leave(int status);

  env::Job& job_;
  env::Once<c10::Device> device_;
  Backend backend_;
  Server server_;
  std::once_flag started_;
  std::mutex mutex_;
  std::condition_variable has_tasks_;
  std::deque<std::shared_ptr<Task>> tasks_;
  std::optional<std::string> failure_;
  /// The stream of the last joint request.
  std::optional<c10::Stream> writer_;
};

}  // namespace mezzo::detail::distributed
