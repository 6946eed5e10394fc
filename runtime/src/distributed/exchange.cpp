#include "distributed/exchange.h"

#include <ATen/Parallel.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>

#include "env/job.h"
#include "mezzo/error.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/streams.h"

namespace mezzo::detail {

struct Ticket::Errand {
  Request request;
  Work work;
  at::Tensor whole;
  Meeting meeting;
  /// The caller's, on a GPU. The events order the exchange's stream after it, and back.
  std::optional<c10::Stream> stream;
  std::vector<c10::Event> submitted;
  std::optional<c10::Event> queued;
  std::promise<void> done;
};

namespace {

[[noreturn]] void end_process(const char* message) {
  std::fflush(nullptr);
  std::fprintf(stderr, "%s\n", message);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

void Ticket::wait() {
  const std::shared_ptr<Errand> errand = std::move(errand_);
  if (!errand) return;
  errand->done.get_future().get();
  if (errand->queued) errand->queued->block(*errand->stream);
  // These were allocated for the caller's stream, so they must not be freed before it has waited.
  errand->work = nullptr;
  errand->whole.reset();
}

Ticket::~Ticket() {
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): every later request throws it too.
  }
}

Exchange::Exchange() : device_(device_of_rank()) {}

int Exchange::terms() {
  if (is_distributed()) start();
  return wire_.terms();
}

void Exchange::start() {
  std::call_once(started_, [&] {
    auto connected = std::make_shared<std::promise<void>>();
    std::thread([this, connected] { run_thread(*connected); }).detach();
    connected->get_future().get();
    // A child that the program forks has no such thread, and is no rank.
    static const pid_t own_process = getpid();
    on_exit(
        [](int status, void* self) {
          if (getpid() == own_process) static_cast<Exchange*>(self)->leave(status);
        },
        this);
  });
}

// Another rank may yet evaluate or save, and need this one's shards.
void Exchange::leave(int status) {
  if (status != 0) return;
  {
    const std::lock_guard lock(mutex_);
    // The program has caught the error, but the job has failed all the same.
    if (failure_) end_process(Error(*failure_).what());
  }
  const auto errand = std::make_shared<Errand>();
  errand->request = {Request::Kind::joint, "has ended", 0};
  errand->work = [](Wire& wire) { wire.close(); };
  try {
    // By now LibTorch has freed this thread's record of its current stream.
    enqueue(errand, /*uses_stream=*/false).wait();
  } catch (const Error& error) {
    end_process(error.what());
  }
}

Ticket Exchange::submit(std::string_view activity, uint64_t key, Work work) {
  if (!is_distributed()) {
    const PlainOps plain;
    work(wire_);
    return {};
  }
  auto errand = std::make_shared<Errand>();
  errand->request = {Request::Kind::joint, activity, key};
  errand->work = std::move(work);
  return enqueue(std::move(errand));
}

Ticket Exchange::read(uint64_t key, at::Tensor whole) {
  if (!is_distributed())
    return submit("", key, [&](Wire& wire) { server_.load()(wire, key, whole); });
  auto errand = std::make_shared<Errand>();
  errand->request = {Request::Kind::read, "", key};
  errand->whole = std::move(whole);
  return enqueue(std::move(errand));
}

Meeting Exchange::meet(uint64_t key, bool has_failed) {
  if (!is_distributed()) return {0, has_failed};
  const auto errand = std::make_shared<Errand>();
  errand->request = {Request::Kind::meeting, "", key};
  errand->request.has_failed = has_failed;
  enqueue(errand).wait();
  return errand->meeting;
}

void Exchange::give_up(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  failure_ = reason;
  throw Error(reason);
}

Ticket Exchange::enqueue(std::shared_ptr<Errand> errand, bool uses_stream) {
  start();
  {
    const std::lock_guard lock(mutex_);
    if (failure_) throw Error(*failure_);
    if (uses_stream && !device_.is_cpu()) note_streams(*errand);
    errands_.push_back(errand);
  }
  has_errands_.notify_one();
  Ticket ticket;
  ticket.errand_ = std::move(errand);
  return ticket;
}

// Any round may send this rank's slices. A joint request comes before each write to them, so the
// last write is on that request's stream, which need not be this caller's.
void Exchange::note_streams(Errand& errand) {
  errand.stream = current_stream(device_);
  errand.submitted.push_back(event_on(*errand.stream));
  if (writer_ && writer_ != errand.stream) errand.submitted.push_back(event_on(*writer_));
  if (errand.request.kind == Request::Kind::joint) writer_ = errand.stream;
}

void Exchange::wait_for_caller(const Errand& errand) const {
  if (device_.is_cpu()) return;
  for (const c10::Event& event : errand.submitted) event.block(current_stream(device_));
  // A rank that has ended names no stream, and its last update may still be running.
  if (!errand.stream)
    c10::impl::VirtualGuardImpl(device_.type()).synchronizeDevice(device_.index());
}

void Exchange::run_thread(std::promise<void>& connected) {
  // Its copies are short, and a second team of threads would take cores from the first.
  at::internal::lazy_init_num_threads();
  omp_set_num_threads(1);
  const PlainOps plain;
  c10::OptionalStreamGuard stream;
  try {
    if (!device_.is_cpu()) stream.reset_stream(side_stream(device_));
    note_connection();
    wire_.connect(device_);
  } catch (...) {
    return connected.set_exception(std::current_exception());
  }
  connected.set_value();

  for (;;) {
    std::unique_lock lock(mutex_);
    has_errands_.wait(lock, [&] { return !errands_.empty(); });
    const std::shared_ptr<Errand> errand = std::move(errands_.front());
    errands_.pop_front();
    const bool has_failed = failure_.has_value();
    lock.unlock();
    try {
      wait_for_caller(*errand);
      while (!has_failed && !take_round(*errand)) {
      }
      if (errand->stream) errand->queued = event_on(current_stream(device_));
    } catch (const std::exception& error) {
      // The others are in the middle of a collective, and only the launcher can end them.
      end_process(error.what());
    }
    lock.lock();
    failure_ ? errand->done.set_exception(std::make_exception_ptr(Error(*failure_)))
             : errand->done.set_value();
  }
}

bool Exchange::take_round(Errand& errand) {
  const Request& mine = errand.request;
  std::vector<Request> round(place().world_size);
  wire_.exchange(&mine, round.data(), sizeof mine);

  std::vector<uint64_t> served;
  for (const Request& each : round) {
    if (each.kind != Request::Kind::read) continue;
    if (std::find(served.begin(), served.end(), each.key) != served.end()) continue;
    served.push_back(each.key);
    const bool is_mine = mine.kind == Request::Kind::read && mine.key == each.key;
    server_.load()(wire_, each.key, is_mine ? errand.whole : at::Tensor());
  }
  if (!served.empty()) return mine.kind == Request::Kind::read;

  bool any_meets = false;
  for (size_t rank = round.size(); rank-- > 0;) {
    if (round[rank].kind != Request::Kind::meeting) continue;
    any_meets = true;
    if (round[rank].key != mine.key) continue;
    errand.meeting = {static_cast<int>(rank), errand.meeting.any_failed || round[rank].has_failed};
  }
  if (any_meets) return mine.kind == Request::Kind::meeting;

  if (std::string reason = disagreement_in(round); !reason.empty()) {
    const std::lock_guard lock(mutex_);
    failure_ = std::move(reason);
  } else {
    errand.work(wire_);
  }
  return true;
}

Exchange& exchange() {
  static auto* instance = new Exchange;
  return *instance;
}

}  // namespace mezzo::detail
