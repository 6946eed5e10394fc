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

/// Runs on the exchange's thread and stream, after what its caller's stream had been given.
using Collective = std::function<void(Backend&)>;

/// What ranks learn at a meeting, about those who came to the same one.
struct BarrierResult {
  int first_rank = 0;
  bool any_failed = false;
};

/// A request on its way. It keeps the work's tensors alive.
class Work {
 public:
  Work() = default;
  Work(Work&&) = default;
  Work& operator=(Work&& other) noexcept {
    std::swap(task_, other.task_);
    return *this;
  }
  /// It waits, since the other ranks may still be writing to those tensors.
  ~Work();

  /// Afterwards the stream that made the request may use the results. Throws mezzo::Error if
  /// the ranks disagree. It does nothing for an empty ticket, which this one then is.
  void wait();

 private:
  friend class CommunicationThread;
  struct Task;

  std::shared_ptr<Task> task_;
};

class CommunicationThread : public std::enable_shared_from_this<CommunicationThread> {
 public:
  explicit CommunicationThread(env::Job& job) : job_(job) {}

  /// Sends this rank's part of what `key` names. `full` is undefined unless this rank asked.
  using Server = std::function<void(Backend& backend, uint64_t key, const at::Tensor& full)>;

  /// Where the tensors that it moves must be.
  c10::Device device() {
    return device_.get([&] { return job_.device(); });
  }
  int terms();
  /// A gather or a reduce-scatter of P elements counts P.
  int64_t elements_moved() const { return backend_.elements_moved(); }

  /// `work` runs once all ranks have submitted the same `activity` and `key`.
  [[nodiscard]] Work submit(std::string_view activity, uint64_t key, Collective collective);
  /// The other ranks serve it when they next wait for anything.
  [[nodiscard]] Work read(uint64_t key, at::Tensor full);
  void serve_with(Server server);
  BarrierResult barrier(uint64_t key, bool has_failed = false);

  /// Stops the job on every rank that calls it, by the same error from all later requests.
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
