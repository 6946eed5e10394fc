#include "checkpoint/background.h"

#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "mezzo/error.h"

namespace mezzo::detail::checkpoint {
namespace {

void print_failure(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const std::exception& caught) {
    std::fprintf(stderr, "%s\n", caught.what());
  }
}

}  // namespace

struct BackgroundSave::State {
  bool is_own() const { return process == ::getpid(); }

  Failure wait() {
    if (!is_own()) return {};
    std::unique_lock lock(mutex);
    has_ended.wait(lock, [&] { return !is_running; });
    return failure;
  }

  Failure tidy_up() {
    if (!is_own()) return {};
    Failure outcome = wait();
    const std::lock_guard lock(mutex);
    if (tidy) std::exchange(tidy, nullptr)();
    return outcome;
  }

  static void wait_at_exit(int status, void* held) {
    const std::unique_ptr<std::shared_ptr<State>> state(static_cast<std::shared_ptr<State>*>(held));
    if (!(*state)->tidy_up().error || status != 0) return;
    std::fflush(nullptr);
    std::fprintf(stderr, "%s\n", Error("the last checkpoint was not saved").what());
    std::_Exit(EXIT_FAILURE);
  }

  const pid_t process = ::getpid();
  std::mutex mutex;
  std::condition_variable has_ended;
  bool is_running = false;
  bool is_uncollected = false;
  Failure failure;
  /// Set once the work has succeeded.
  std::function<void()> tidy;
};

BackgroundSave::BackgroundSave() : state_(std::make_shared<State>()) {}

void BackgroundSave::start(std::function<Failure()> work, std::function<void()> tidy) {
  const bool is_forked = !state_->is_own();
  if (is_forked) state_ = std::make_shared<State>();
  // This is later than the ranks' own handler, so it runs before they part.
  if (!std::exchange(is_awaited_at_exit_, true) || is_forked)
    ::on_exit(State::wait_at_exit, new std::shared_ptr<State>(state_));

  const std::lock_guard lock(state_->mutex);
  std::thread([state = state_, job = std::move(work), then = std::move(tidy)]() mutable {
    Failure failure = std::exchange(job, nullptr)();
    // The next save, which throws it, may be hours away.
    if (failure.error) print_failure(failure.error);
    const std::lock_guard ending(state->mutex);
    if (!failure.error) state->tidy = std::move(then);
    state->failure = std::move(failure);
    state->is_running = false;
    state->has_ended.notify_all();
  }).detach();
  state_->is_running = state_->is_uncollected = true;
}

BackgroundSave::Failure BackgroundSave::wait() const { return state_->wait(); }

void BackgroundSave::tidy_up() const { state_->tidy_up(); }

void BackgroundSave::forget_tidying() {
  const std::lock_guard lock(state_->mutex);
  state_->tidy = nullptr;
}

bool BackgroundSave::is_uncollected() const {
  if (!state_->is_own()) return false;
  const std::lock_guard lock(state_->mutex);
  return state_->is_uncollected;
}

BackgroundSave::Failure BackgroundSave::collect() {
  state_->wait();
  const std::lock_guard lock(state_->mutex);
  state_->is_uncollected = false;
  return std::exchange(state_->failure, {});
}

}  // namespace mezzo::detail::checkpoint
