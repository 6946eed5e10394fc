#include "distributed/communication_thread.h"

#include <ATen/Parallel.h>
#include <c10/core/StreamGuard.h>
#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>

#include "distributed/request.h"
#include "mezzo/error.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/streams.h"

namespace mezzo::detail::distributed {

struct Work::Task {
  Request request;
  Collective collective;
  at::Tensor full;
  BarrierResult barrier;
  /// The caller's stream, on a GPU. The communication stream waits for `submitted`, and the
  /// caller's then waits for `queued`.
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

void Work::wait() {
  const std::shared_ptr<Task> task = std::move(task_);
  if (!task) return;
  task->done.get_future().get();
  if (task->queued) task->queued->block(*task->stream);
  // These were allocated for the caller's stream, so they must not be freed before it has waited.
  task->collective = nullptr;
  task->full.reset();
}

Work::~Work() {
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): every later request throws it too.
  }
}

void CommunicationThread::serve_with(Server server) {
  const std::lock_guard lock(mutex_);
  server_ = std::move(server);
}

void CommunicationThread::serve(uint64_t key, const at::Tensor& full) {
  std::unique_lock lock(mutex_);
  const Server server = server_;
  lock.unlock();
  server(backend_, key, full);
}

int CommunicationThread::terms() {
  if (job_.is_distributed()) start();
  return backend_.terms();
}

void CommunicationThread::start() {
  std::call_once(started_, [&] {
    auto connected = std::make_shared<std::promise<void>>();
    std::thread([self = shared_from_this(), connected] { self->run_thread(*connected); }).detach();
    connected->get_future().get();
    // A child that the program forks has no such thread, and is no rank.
    static const pid_t own_process = getpid();
    on_exit(
        [](int status, void* self) {
          if (getpid() == own_process) static_cast<CommunicationThread*>(self)->leave(status);
        },
        this);
  });
}

// A rank that exits waits for the others, which may still need its shards to evaluate or save.
void CommunicationThread::leave(int status) {
  if (status != 0) return;
  {
    const std::lock_guard lock(mutex_);
    // The program has caught the error, but the job has failed all the same.
    if (failure_) end_process(Error(*failure_).what());
  }
  const auto task = std::make_shared<Task>();
  task->request = {Request::Kind::joint, "has ended", 0};
  task->collective = [](Backend& backend) { backend.close(); };
  try {
    // By now LibTorch has freed this thread's record of its current stream.
    enqueue(task, /*uses_stream=*/false).wait();
  } catch (const Error& error) {
    end_process(error.what());
  }
}

Work CommunicationThread::submit(std::string_view activity, uint64_t key, Collective collective) {
  if (!job_.is_distributed()) {
    const compat::PlainOps plain;
    collective(backend_);
    return {};
  }
  auto task = std::make_shared<Task>();
  task->request = {Request::Kind::joint, activity, key};
  task->collective = std::move(collective);
  return enqueue(std::move(task));
}

Work CommunicationThread::read(uint64_t key, at::Tensor full) {
  if (!job_.is_distributed())
    return submit("", key, [&](Backend& /*backend*/) { serve(key, full); });
  auto task = std::make_shared<Task>();
  task->request = {Request::Kind::read, "", key};
  task->full = std::move(full);
  return enqueue(std::move(task));
}

BarrierResult CommunicationThread::barrier(uint64_t key, bool has_failed) {
  if (!job_.is_distributed()) return {0, has_failed};
  const auto task = std::make_shared<Task>();
  task->request = {Request::Kind::barrier, "", key};
  task->request.has_failed = has_failed;
  enqueue(task).wait();
  return task->barrier;
}

void CommunicationThread::give_up(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  failure_ = reason;
  throw Error(reason);
}

Work CommunicationThread::enqueue(std::shared_ptr<Task> task, bool uses_stream) {
  start();
  {
    const std::lock_guard lock(mutex_);
    if (failure_) throw Error(*failure_);
    if (uses_stream && !device().is_cpu()) note_streams(*task);
    tasks_.push_back(task);
  }
  has_tasks_.notify_one();
  Work work;
  work.task_ = std::move(task);
  return work;
}

// Any round may send this rank's shards, so it must wait for the last write to them. Each write
// follows a joint request and is on that request's stream, which need not be this caller's.
void CommunicationThread::note_streams(Task& task) {
  task.stream = compat::current_stream(device());
  task.submitted.push_back(compat::event_on(*task.stream));
  if (writer_ && writer_ != task.stream) task.submitted.push_back(compat::event_on(*writer_));
  if (task.request.kind == Request::Kind::joint) writer_ = task.stream;
}

void CommunicationThread::wait_for_caller(const Task& task) {
  if (device().is_cpu()) return;
  for (const c10::Event& event : task.submitted) event.block(compat::current_stream(device()));
  // A rank that has ended names no stream, and its last update may still be running.
  if (!task.stream) compat::synchronize_device(device());
}

void CommunicationThread::run_thread(std::promise<void>& connected) {
  // This thread's copies are short, and a second OpenMP pool would take cores from the computation.
  at::internal::lazy_init_num_threads();
  omp_set_num_threads(1);
  const compat::PlainOps plain;
  c10::OptionalStreamGuard stream;
  try {
    if (!device().is_cpu()) stream.reset_stream(compat::side_stream(device()));
    job_.note_connection();
    backend_.connect(job_.place(), device());
  } catch (...) {
    return connected.set_exception(std::current_exception());
  }
  connected.set_value();

  for (;;) {
    std::unique_lock lock(mutex_);
    has_tasks_.wait(lock, [&] { return !tasks_.empty(); });
    const std::shared_ptr<Task> task = std::move(tasks_.front());
    tasks_.pop_front();
    const bool has_failed = failure_.has_value();
    lock.unlock();
    try {
      wait_for_caller(*task);
      while (!has_failed && !take_round(*task)) {
      }
      if (task->stream) task->queued = compat::event_on(compat::current_stream(device()));
    } catch (const std::exception& error) {
      // The others are in the middle of a collective, and only the launcher can end them.
      end_process(error.what());
    }
    lock.lock();
    failure_ ? task->done.set_exception(std::make_exception_ptr(Error(*failure_)))
             : task->done.set_value();
  }
}

bool CommunicationThread::take_round(Task& task) {
  const Request& mine = task.request;
  std::vector<Request> round(job_.place().world_size);
  backend_.exchange(&mine, round.data(), sizeof mine);

  std::vector<uint64_t> served;
  for (const Request& each : round) {
    if (each.kind != Request::Kind::read) continue;
    if (std::find(served.begin(), served.end(), each.key) != served.end()) continue;
    served.push_back(each.key);
    const bool is_mine = mine.kind == Request::Kind::read && mine.key == each.key;
    serve(each.key, is_mine ? task.full : at::Tensor());
  }
  if (!served.empty()) return mine.kind == Request::Kind::read;

  bool any_waits = false;
  for (size_t rank = round.size(); rank-- > 0;) {
    if (round[rank].kind != Request::Kind::barrier) continue;
    any_waits = true;
    if (round[rank].key != mine.key) continue;
    task.barrier = {static_cast<int>(rank), task.barrier.any_failed || round[rank].has_failed};
  }
  if (any_waits) return mine.kind == Request::Kind::barrier;

  if (std::string reason = disagreement_in(round); !reason.empty()) {
    const std::lock_guard lock(mutex_);
    failure_ = std::move(reason);
  } else {
    task.collective(backend_);
  }
  return true;
}

}  // namespace mezzo::detail::distributed
