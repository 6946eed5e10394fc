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
#include <thread>
#include <vector>

#include "distributed/backend.h"
#include "distributed/request.h"
#include "distributed/script.h"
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

  /// Afterwards the current stream, and the one that made the request, may use the results, and
  /// further calls do nothing. Throws mezzo::Error if the ranks disagree.
  void wait();

 private:
  friend class CommunicationThread;
  struct Task;

  std::shared_ptr<Task> task_;
};

class CommunicationThread : public std::enable_shared_from_this<CommunicationThread> {
 public:
  explicit CommunicationThread(env::Job& job) : job_(job) {}

  /// Sends this rank's shards of `tensors`, in one collective. `full` receives the gathered
  /// tensors, and is empty unless this rank asked for them.
  using Server = std::function<void(Backend& backend, const std::vector<uint64_t>& tensors,
                                    const std::vector<at::Tensor>& full)>;

  /// While one lives, this thread's joint requests take no round. Make it right after a round that
  /// has settled what all ranks do next. A read or a barrier ends it early.
  class Agreed {
   public:
    explicit Agreed(CommunicationThread& communication) : communication_(communication) {
      communication.agreed_thread_ = std::this_thread::get_id();
    }
    Agreed(const Agreed&) = delete;
    Agreed& operator=(const Agreed&) = delete;
    ~Agreed() { communication_.end_agreement(); }

   private:
    CommunicationThread& communication_;
  };
  /// Call it before any code of the program's.
  void end_agreement() {
    std::thread::id own = std::this_thread::get_id();
    agreed_thread_.compare_exchange_strong(own, {});
  }

  /// While one lives, other threads' barriers wait, as in a save beside training. They would
  /// otherwise come between collectives that take no round.
  class Turn {
   public:
    explicit Turn(CommunicationThread& communication);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    CommunicationThread& communication_;
  };

  /// The device on which tensors must be to be sent.
  c10::Device device() {
    return device_.get([&] { return job_.device(); });
  }
  int terms();
  /// It waits until this rank has run the requests that it has made.
  Counts counts();

  /// `collective` runs once all ranks have submitted the same `activity` and `key`.
  [[nodiscard]] Work submit(std::string_view activity, uint64_t key, Collective collective);
  /// All-gathers `mine` in rank order, in the round itself if all ranks have the same.
  std::vector<int64_t> exchange(std::string_view activity, uint64_t key,
                                const std::vector<int64_t>& mine);
  /// Gathers the sharded `tensors` into `full`. The other ranks need not call this: they send their
  /// shards when they next make any request. `may_repeat` is as in Request.
  [[nodiscard]] Work read(std::vector<uint64_t> tensors, std::vector<at::Tensor> full,
                          bool may_repeat = false);
  void serve_with(Server server);
  /// `call` names what the program has called. Any rank may make it alone.
  BarrierResult barrier(std::string_view call, uint64_t key, bool has_failed = false);

  // All ranks call these at the same point, after the same joint request. See Note [Scripts].

  void begin_closed_script(uint64_t name);
  /// Without `is_complete`, the script was cut short by an error.
  void end_closed_script(bool is_complete);
  /// Call it when a sharded weight is made or dropped.
  void forget_scripts();

  /// Throws mezzo::Error with `reason`, and makes all later requests on this rank throw it too.
  [[noreturn]] void give_up(const std::string& reason);

 private:
  using Task = Work::Task;

  void start();
  Work enqueue(std::shared_ptr<Task> task, bool uses_stream = true);
  void note_streams(Task& task);
  void wait_for_caller(const Task& task);
  void serve(const std::vector<uint64_t>& tensors, const std::vector<at::Tensor>& full);
  /// Has the communication thread call `change`, in turn, and does not wait for that.
  void change_scripts(std::function<void()> change);
  void run_task(Task& task);
  /// Plays lines until one is what `task` asks for, and returns whether one was.
  bool play_script(Task& task);
  bool serve_reads(Task& task, const std::vector<Request>& round);
  void fail(std::string reason);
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
  std::vector<std::thread::id> threads_with_turn_;
  std::condition_variable turn_ended_;
  std::deque<std::shared_ptr<Task>> tasks_;
  std::optional<std::string> failure_;
  /// The stream of the last joint request.
  std::optional<c10::Stream> writer_;
  std::atomic<std::thread::id> agreed_thread_;

  // Only the communication thread uses these.
  Scripts scripts_;
  bool has_skipped_ = false;
};

}  // namespace mezzo::detail::distributed
