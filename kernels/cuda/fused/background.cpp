#include "cuda/fused/background.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

namespace mezzo::kernels::fused::gpu {
namespace {

std::atomic<bool> was_forked{false};
thread_local bool is_worker = false;

class Worker {
 public:
  /// Never destroyed, since a forked child could not do so.
  static Worker& get() {
    static auto* const worker = new Worker;
    return *worker;
  }

  void add(std::function<void()> job) {
    const std::lock_guard lock(mutex_);
    if (has_stopped_) return;
    if (!thread_.joinable()) {
      thread_ = std::thread([this] { work(); });
      stop_at_exit();
    }
    jobs_.push_back(std::move(job));
    changed_.notify_all();
  }

  void stop() {
    if (was_forked) return;
    std::unique_lock lock(mutex_);
    has_stopped_ = true;
    changed_.notify_all();
    if (is_worker || !thread_.joinable()) return;
    std::thread thread = std::move(thread_);
    lock.unlock();
    thread.join();
  }

  /// Waits until the job that runs, or is about to, has ended.
  void see_out_a_job() {
    if (was_forked) return;
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this, before = finished_] {
      return finished_ > before || (!is_busy_ && (jobs_.empty() || has_stopped_));
    });
  }

  // A child that inherits a lock of NVRTC's hangs when it exits, so a fork comes between jobs.
  void pause() {
    if (was_forked || is_worker) return;
    std::unique_lock lock(mutex_);
    ++pauses_;
    changed_.wait(lock, [this] { return !is_busy_; });
  }

  void resume() {
    if (was_forked || is_worker) return;
    const std::lock_guard lock(mutex_);
    --pauses_;
    changed_.notify_all();
  }

 private:
  static void stop_at_exit() {
    std::atexit([] { get().stop(); });
  }

  void work() {
    is_worker = true;
    // The program's handlers expect one of its own threads. A fault still reaches them.
    sigset_t signals;
    sigfillset(&signals);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL}) sigdelset(&signals, fault);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    pthread_setname_np(pthread_self(), "mezzo-compiler");

    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return has_stopped_ || (!jobs_.empty() && pauses_ == 0); });
      if (has_stopped_) return;
      is_busy_ = true;
      const std::function<void()> job = std::move(jobs_.front());
      jobs_.pop_front();
      lock.unlock();
      job();
      stop_at_exit();  // Again, to come before the static objects that the job has made.
      lock.lock();
      is_busy_ = false;
      ++finished_;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> jobs_;
  std::thread thread_;
  size_t finished_ = 0;
  int pauses_ = 0;
  bool is_busy_ = false;
  bool has_stopped_ = false;
};

bool is_main_thread() { return syscall(SYS_gettid) == getpid(); }

// NVRTC makes static objects as it compiles, and exit destroys those before it calls any earlier
// handler. Only the exiting thread's own objects are destroyed sooner.
void watch_end_of_thread() {
  struct Watcher {
    // Another thread may be ending alone, so it only lets the handler get ahead again.
    ~Watcher() { is_main_thread() ? Worker::get().stop() : Worker::get().see_out_a_job(); }
  };
  thread_local const Watcher watcher;
}

// The main thread may never ask for a kernel itself.
[[maybe_unused]] const bool watches_loading_thread = (watch_end_of_thread(), true);

}  // namespace

void run_in_background(std::function<void()> job) {
  if (is_forked_child()) return;
  watch_end_of_thread();
  Worker::get().add(std::move(job));
}

bool is_forked_child() {
  [[maybe_unused]] static const int watches_fork = pthread_atfork(
      [] { Worker::get().pause(); }, [] { Worker::get().resume(); }, [] { was_forked = true; });
  return was_forked;
}

}  // namespace mezzo::kernels::fused::gpu
