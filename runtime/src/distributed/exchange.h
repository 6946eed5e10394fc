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

#include "distributed/wire.h"

namespace mezzo::detail {

/// Runs on the exchange's thread and stream, after what its caller's stream had been given.
using Work = std::function<void(Wire&)>;

/// What ranks learn at a meeting, about those who came to the same one.
struct Meeting {
  int first_rank = 0;
  bool any_failed = false;
};

/// A request on its way. It keeps the work's tensors alive.
class Ticket {
 public:
  Ticket() = default;
  Ticket(Ticket&&) = default;
  Ticket& operator=(Ticket&& other) noexcept {
    std::swap(errand_, other.errand_);
    return *this;
  }
  /// It waits, since the other ranks may still be writing to those tensors.
  ~Ticket();

  /// Afterwards the stream that made the request may use the results. Throws mezzo::Error if
  /// the ranks disagree. It does nothing for an empty ticket, which this one then is.
  void wait();

 private:
  friend class Exchange;
  struct Errand;

  std::shared_ptr<Errand> errand_;
};

class Exchange {
 public:
  /// Sends this rank's part of what `key` names. `whole` is undefined unless this rank asked.
  using Server = void (*)(Wire& wire, uint64_t key, const at::Tensor& whole);

  /// Where the tensors that it moves must be.
  c10::Device device() const { return device_; }
  int terms();
  /// A gather or a reduce-scatter of P elements counts P.
  int64_t elements_moved() const { return wire_.elements_moved(); }

  /// `work` runs once all ranks have submitted the same `activity` and `key`.
  [[nodiscard]] Ticket submit(std::string_view activity, uint64_t key, Work work);
  /// The other ranks serve it when they next wait for anything.
  [[nodiscard]] Ticket read(uint64_t key, at::Tensor whole);
  void serve_with(Server server) { server_ = server; }
  Meeting meet(uint64_t key, bool has_failed = false);

  /// Stops the job on every rank that calls it, by the same error from all later requests.
  [[noreturn]] void give_up(const std::string& reason);

 private:
  friend Exchange& exchange();
  using Errand = Ticket::Errand;

  Exchange();
  void start();
  Ticket enqueue(std::shared_ptr<Errand> errand, bool uses_stream = true);
  void note_streams(Errand& errand);
  void wait_for_caller(const Errand& errand) const;
  void run_thread(std::promise<void>& connected);
  /// Returns whether `errand` is done.
  bool take_round(Errand& errand);
  void leave(int status);

  c10::Device device_;
  Wire wire_;
  std::atomic<Server> server_{nullptr};
  std::once_flag started_;
  std::mutex mutex_;
  std::condition_variable has_errands_;
  std::deque<std::shared_ptr<Errand>> errands_;
  std::optional<std::string> failure_;
  /// The stream of the last joint request.
  std::optional<c10::Stream> writer_;
};

Exchange& exchange();

}  // namespace mezzo::detail
