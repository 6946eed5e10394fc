// The one save that a process may have under way on a thread of its own.
#pragma once

#include <exception>
#include <functional>
#include <memory>

namespace mezzo::detail::checkpoint {

class BackgroundSave {
 public:
  struct Failure {
    /// Null if there was none.
    std::exception_ptr error;
    /// Whether another rank has the cause.
    bool is_elsewhere = false;
  };

  BackgroundSave();
  BackgroundSave(const BackgroundSave&) = delete;
  BackgroundSave& operator=(const BackgroundSave&) = delete;
  ~BackgroundSave() { tidy_up(); }

  /// The last save must have been collected. A process that exits waits for `work`, and fails if
  /// that has failed and nothing has collected it. `work` must make no collective call.
  /// If it succeeds, tidy_up() or the exit calls `tidy`, which must not throw.
  void start(std::function<Failure()> work, std::function<void()> tidy = {});
  /// Returns this rank's failure, which is still to be collected. A forked child has none.
  Failure wait() const;
  /// It waits too.
  void tidy_up() const;

  /// Whether there has been a start() since the last collect(). It is the same on all ranks.
  bool is_uncollected() const;
  Failure collect();
  /// For a save that has failed on another rank.
  void forget_tidying();

 private:
  struct State;

  std::shared_ptr<State> state_;
  bool is_awaited_at_exit_ = false;
};

}  // namespace mezzo::detail::checkpoint
