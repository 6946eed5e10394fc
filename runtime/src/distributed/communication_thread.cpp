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
#include "torch_compat/autograd_internals.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/streams.h"

namespace mezzo::detail::distributed {

struct Work::Task {
  Request request;
  Collective collective;
  std::vector<uint64_t> tensors;
  std::vector<at::Tensor> full;
  BarrierResult barrier;
  /// Whether it runs at once, with no round and outside any script.
  bool is_agreed = false;
  bool ends_script = false;
  /// Whether the round showed that all ranks have the same Request::values.
  bool has_same_values = false;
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
  if (task->queued) {
    task->queued->block(*task->stream);
    task->queued->block(compat::current_stream(task->stream->device()));
  }
  // These were allocated for the caller's stream, so they must not be freed before it has waited.
  task->collective = nullptr;
  task->full.clear();
}

Work::~Work() {
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): every later request throws it too.
  }
}

CommunicationThread::Turn::Turn(CommunicationThread& communication)
    : communication_(communication) {
  const std::lock_guard lock(communication.mutex_);
  communication.threads_with_turn_.push_back(std::this_thread::get_id());
}

CommunicationThread::Turn::~Turn() {
  const std::lock_guard lock(communication_.mutex_);
  std::vector<std::thread::id>& threads = communication_.threads_with_turn_;
  threads.erase(std::find(threads.begin(), threads.end(), std::this_thread::get_id()));
  communication_.turn_ended_.notify_all();
}

void CommunicationThread::serve_with(Server server) {
  std::unique_lock lock(mutex_);
  const bool had_one = std::exchange(server_, std::move(server)) != nullptr;
  lock.unlock();
  if (had_one) forget_scripts();
}

void CommunicationThread::serve(const std::vector<uint64_t>& tensors,
                                const std::vector<at::Tensor>& full) {
  std::unique_lock lock(mutex_);
  const Server server = server_;
  lock.unlock();
  server(backend_, tensors, full);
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
  task->is_agreed = agreed_thread_ == std::this_thread::get_id();
  return enqueue(std::move(task));
}

std::vector<int64_t> CommunicationThread::exchange(std::string_view activity, uint64_t key,
                                                   const std::vector<int64_t>& mine) {
  std::vector<int64_t> all;
  for (int rank = 0; rank < job_.world_size(); ++rank)
    all.insert(all.end(), mine.begin(), mine.end());
  if (!job_.is_distributed()) return all;
  const auto task = std::make_shared<Task>();
  task->request = {Request::Kind::joint, activity, digest(key, static_cast<int64_t>(mine.size()))};
  for (const int64_t value : mine) task->request.values = digest(task->request.values, value);
  task->collective = [&, own = task.get()](Backend& backend) {
    if (!own->has_same_values)
      backend.exchange(mine.data(), all.data(), mine.size() * sizeof(int64_t));
  };
  task->is_agreed = agreed_thread_ == std::this_thread::get_id();
  enqueue(task).wait();
  return all;
}

Work CommunicationThread::read(std::vector<uint64_t> tensors, std::vector<at::Tensor> full,
                               bool may_repeat) {
  if (!job_.is_distributed())
    return submit("", 0, [&](Backend& /*backend*/) { serve(tensors, full); });
  end_agreement();
  auto task = std::make_shared<Task>();
  task->request = {Request::Kind::read, "", tensors.front()};
  for (size_t i = 1; i < tensors.size(); ++i)
    task->request.key = digest(digest(task->request.key, 0), static_cast<int64_t>(tensors[i]));
  task->request.tensor_count = static_cast<int32_t>(tensors.size());
  task->request.may_repeat = may_repeat;
  task->tensors = std::move(tensors);
  task->full = std::move(full);
  return enqueue(std::move(task));
}

void CommunicationThread::change_scripts(std::function<void()> change) {
  if (!job_.is_distributed()) return;
  const auto task = std::make_shared<Task>();
  task->collective = [change = std::move(change)](Backend& /*backend*/) { change(); };
  task->is_agreed = true;
  const std::lock_guard lock(mutex_);
  tasks_.push_back(task);
  has_tasks_.notify_one();
}

Counts CommunicationThread::counts() {
  if (!job_.is_distributed()) return {};
  const auto task = std::make_shared<Task>();
  task->collective = [](Backend& /*backend*/) {};
  task->is_agreed = true;
  enqueue(task, /*uses_stream=*/false).wait();
  return backend_.counts();
}

void CommunicationThread::begin_closed_script(uint64_t name) {
  change_scripts([this, name] { scripts_.begin(name, /*is_closed=*/true); });
}

void CommunicationThread::end_closed_script(bool is_complete) {
  if (!is_complete) {
    return change_scripts([this] {
      // The others may be waiting in the script's next collective.
      if (scripts_.is_closed() && scripts_.next() != nullptr) {
        fail(c10::str("a backward pass failed on rank ", job_.rank(),
                      ", and the other ranks cannot be told.\nLet its error end the program, and "
                      "resume from a checkpoint."));
      }
      scripts_.clear();
    });
  }
  if (!job_.is_distributed()) return;
  const auto task = std::make_shared<Task>();
  task->request = {Request::Kind::joint, "ends a backward pass", 0};
  task->ends_script = true;
  task->collective = [](Backend& /*backend*/) {};
  enqueue(task).wait();
}

void CommunicationThread::forget_scripts() {
  change_scripts([this] { scripts_.clear(); });
}

BarrierResult CommunicationThread::barrier(std::string_view call, uint64_t key, bool has_failed) {
  if (!job_.is_distributed()) return {0, has_failed};
  end_agreement();
  const auto task = std::make_shared<Task>();
  task->request = {Request::Kind::barrier, call, key};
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
    std::unique_lock lock(mutex_);
    turn_ended_.wait(lock, [&] {
      const auto& threads = threads_with_turn_;
      return task->request.kind != Request::Kind::barrier || threads.empty() ||
             compat::is_in_backward_pass() ||
             std::count(threads.begin(), threads.end(), std::this_thread::get_id()) != 0;
    });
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
  if (!task.stream && !task.is_agreed) compat::synchronize_device(device());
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
      if (!has_failed) run_task(*task);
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

void CommunicationThread::fail(std::string reason) {
  const std::lock_guard lock(mutex_);
  failure_ = std::move(reason);
}

void CommunicationThread::run_task(Task& task) {
  if (task.is_agreed) return task.collective(backend_);
  if (play_script(task)) return;
  while (!take_round(task)) {
  }
}

bool CommunicationThread::play_script(Task& task) {
  const Request& mine = task.request;
  // While a closed script is only being recorded, its end takes a round, so that all ranks record
  // the same lines.
  while (!task.ends_script || scripts_.is_closed()) {
    const Scripts::Line* line = scripts_.next();
    if (line == nullptr) return false;
    const bool is_read = !line->tensors.empty();
    const bool is_mine = !task.ends_script && line->key == mine.key &&
                         mine.kind == (is_read ? Request::Kind::read : Request::Kind::joint);
    if (is_read) {
      serve(line->tensors, is_mine ? task.full : std::vector<at::Tensor>());
      has_skipped_ |= !is_mine && !scripts_.is_closed();
    } else if (is_mine) {
      task.collective(backend_);
    } else {
      fail(c10::str(
          "rank ", job_.rank(),
          " used the other ranks in the middle of a backward pass, "
          "where earlier passes did not.\nRead sharded tensors, and call mezzo, before or after "
          "mezzo::backward, and not from another thread or a recomputed body."));
      return true;
    }
    scripts_.advance();
    if (is_mine) return true;
  }
  return true;
}

bool CommunicationThread::serve_reads(Task& task, const std::vector<Request>& round) {
  size_t most = 0;
  for (const Request& each : round) most = std::max<size_t>(most, each.tensor_count);
  if (most == 0) return false;
  std::vector<uint64_t> named;
  if (most > 1) {
    std::vector<uint64_t> mine = task.tensors;
    mine.resize(most);
    named.resize(most * round.size());
    backend_.exchange(mine.data(), named.data(), most * sizeof(uint64_t));
  }
  std::vector<uint64_t> served;
  for (size_t rank = 0; rank < round.size(); ++rank) {
    const Request& each = round[rank];
    if (each.kind != Request::Kind::read) continue;
    if (std::find(served.begin(), served.end(), each.key) != served.end()) continue;
    served.push_back(each.key);
    Scripts::Line line{each.key, {each.key}};
    if (most > 1) line.tensors.assign(&named[rank * most], &named[rank * most] + each.tensor_count);
    const bool is_mine = task.request.kind == Request::Kind::read && task.request.key == each.key;
    serve(line.tensors, is_mine ? task.full : std::vector<at::Tensor>());
    each.may_repeat || scripts_.is_closed() ? scripts_.record(std::move(line)) : scripts_.end();
  }
  return true;
}

bool CommunicationThread::take_round(Task& task) {
  Request& mine = task.request;
  mine.has_skipped = std::exchange(has_skipped_, false);
  std::vector<Request> round(job_.place().world_size);
  backend_.exchange(&mine, round.data(), sizeof mine);
  const auto all = [&](auto holds) { return std::all_of(round.begin(), round.end(), holds); };
  if (all([](const Request& each) { return each.has_skipped; })) scripts_.distrust();
  if (serve_reads(task, round)) return mine.kind == Request::Kind::read;

  uint64_t name = 0;
  for (const Request& each : round)
    name = digest(name, static_cast<int64_t>(each.key ^ digest(each.text.data())));
  const auto is_barrier = [](const Request& each) { return each.kind == Request::Kind::barrier; };
  if (const auto first = std::find_if(round.begin(), round.end(), is_barrier);
      first != round.end()) {
    scripts_.is_closed() ? scripts_.clear() : scripts_.end();
    if (!is_barrier(mine) || mine.text != first->text) return false;
    for (size_t rank = round.size(); rank-- > 0;) {
      const Request& each = round[rank];
      if (!is_barrier(each) || each.text != mine.text || each.key != mine.key) continue;
      task.barrier = {static_cast<int>(rank), task.barrier.any_failed || each.has_failed};
    }
    return true;
  }

  if (std::string reason = disagreement_in(round); !reason.empty()) {
    fail(std::move(reason));
    return true;
  }
  task.has_same_values = all([&](const Request& each) { return each.values == mine.values; });
  task.collective(backend_);
  if (scripts_.is_closed() && !task.ends_script) {
    scripts_.record({mine.key, {}});
  } else {
    scripts_.begin(name, /*is_closed=*/false);
  }
  return true;
}

}  // namespace mezzo::detail::distributed
