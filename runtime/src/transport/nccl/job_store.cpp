#include "transport/nccl/job_store.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <sstream>
#include <thread>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <vector>

#include "mezzo/error.h"
#include "torch_compat/process_group.h"
#include "transport/common/faults.h"

namespace mezzo::transport {
namespace {

using namespace std::chrono_literals;

constexpr Seconds kPollTime = 10ms;

c10d::TCPStoreOptions store_options(uint16_t port, Seconds timeout) {
  c10d::TCPStoreOptions options;
  options.port = port;
  options.waitWorkers = false;
  // mezzo's own time-out comes first, since it names a rank.
  options.timeout = std::chrono::duration_cast<std::chrono::milliseconds>(timeout + 1min);
  return options;
}

std::vector<uint8_t> bytes_of(const std::string& text) { return {text.begin(), text.end()}; }

// Left to itself, the store listens on every interface.
void bind_to_loopback(c10d::TCPStoreOptions& options) {
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  const int on = 1;
  setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  address.sin_port = htons(options.port);
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  if (bind(listener, generic, size) != 0 || getsockname(listener, generic, &size) != 0) {
    const std::string cause = std::strerror(errno);
    close(listener);
    throw std::runtime_error(cause);
  }
  options.port = ntohs(address.sin_port);
  detail::compat::serve_on_socket(options, listener);
}

}  // namespace

c10::intrusive_ptr<c10d::TCPStore> serve_store(const MeetingPoint& point, Seconds timeout) {
  c10d::TCPStoreOptions options = store_options(point.port, timeout);
  options.isServer = true;
  try {
    if (point.is_loopback()) bind_to_loopback(options);
    return c10::make_intrusive<c10d::TCPStore>("127.0.0.1", options);
  } catch (const std::exception& error) {
    throw Error("rank 0 cannot listen on port " + std::to_string(point.port) + ": " +
                first_line(error) + ".\nSet MASTER_PORT to a free one.");
  }
}

template <class Request>
auto JobStore::ask(const Request& request) {
  const std::lock_guard lock(mutex_);
  try {
    return silence_.time(request);
  } catch (const std::exception& error) {
    end_in_turn(keeper() + " has ended, or cannot be reached: " + first_line(error));
  }
}

JobStore::JobStore(const Joining& joining)
    : joining_(joining),
      launcher_(LauncherLink::open(joining)),
      point_(find_meeting_point(joining.place, launcher_.has_value())),
      guard_(100ms, [this] { end_if_silent(); }) {
  if (joining.place.rank == 0 && !point_.is_torchruns) {
    store_ = serve_store(point_, joining.timeout);
    point_.port = store_->getPort();
  }
  if (launcher_) {
    const std::string address = launcher_->meet(point_.host + ":" + std::to_string(point_.port));
    const size_t colon = address.rfind(':');
    point_.host = address.substr(0, colon);
    point_.port = static_cast<uint16_t>(std::stoi(address.substr(colon + 1)));
  }
  if (!store_) store_ = connect(point_.host, point_.port);
  join_attempt();
}

c10::intrusive_ptr<c10d::TCPStore> JobStore::connect(const std::string& host, uint16_t port) {
  return ask([&] {
    return c10::make_intrusive<c10d::TCPStore>(host, store_options(port, joining_.timeout));
  });
}

// torchrun's store outlives the ranks that it restarts, and its agents do not count restarts alike.
// So each process draws a fresh number from a counter, and rank 0's number names the attempt. Rank
// 0 keeps posting it with the last number drawn. If that is below a rank's own, the post is stale.
int64_t JobStore::learn_attempt(int64_t own_number) {
  // Reading a key that is not there would block.
  append("attempt", "");
  for (WaitClock clock; clock.read() <= joining_.timeout; std::this_thread::sleep_for(kPollTime)) {
    int64_t attempt = 0, last_drawn = 0;
    std::istringstream(get("attempt")) >> attempt >> last_drawn;
    if (last_drawn >= own_number) return attempt;
  }
  end_process(stall_message(name_ranks({0}), "connect", joining_.timeout));
}

void JobStore::join_attempt() {
  const Place& place = joining_.place;
  // A process group that fails sets this key, with no prefix, and any later one that sees it
  // aborts.
  if (place.rank == 0) ask([&] { store_->deleteKey("exception_dump"); });
  const int64_t own = add("drawn", 1);
  const int64_t attempt = place.rank == 0 ? own : learn_attempt(own);

  WaitClock clock;
  const std::string folder = std::to_string(attempt) + "/";
  append(folder + "joined", std::to_string(place.rank) + " ");
  for (add(folder + "count", 1); add(folder + "count", 0) < place.world_size;) {
    if (place.rank == 0) {
      const std::string post = std::to_string(own) + " " + std::to_string(add("drawn", 0));
      ask([&] { store_->set(prefix_ + "attempt", bytes_of(post)); });
    }
    std::this_thread::sleep_for(kPollTime);
    if (clock.read() <= joining_.timeout) continue;
    const std::vector<int> missing = ranks_not_in(get(folder + "joined"), place.world_size);
    if (!missing.empty())
      end_process(stall_message(name_ranks(missing), "connect", joining_.timeout));
  }
  prefix_ += folder;
}

c10::intrusive_ptr<c10d::Store> JobStore::for_process_group() {
  return c10::make_intrusive<c10d::PrefixStore>(prefix_,
                                                connect(store_->getHost(), store_->getPort()));
}

std::string JobStore::keeper() const { return point_.is_torchruns ? "torchrun" : "rank 0"; }

void JobStore::end_if_silent() {
  if (silence_.read() <= joining_.timeout + kSearchTime) return;
  const std::string address = point_.host + ":" + std::to_string(point_.port);
  end_process(stall_message(keeper(), "a call to its store at " + address, joining_.timeout));
}

void JobStore::append(const std::string& key, const std::string& value) {
  ask([&] { store_->append(prefix_ + key, bytes_of(value)); });
}

std::string JobStore::get(const std::string& key) {
  return ask([&] { return store_->get_to_str(prefix_ + key); });
}

void JobStore::erase(const std::string& key) {
  ask([&] { store_->deleteKey(prefix_ + key); });
}

int64_t JobStore::add(const std::string& counter, int64_t amount) {
  return ask([&] { return store_->add(prefix_ + counter, amount); });
}

void JobStore::leave() {
  add("left", 1);
  WaitClock clock;
  while (joining_.place.rank == 0 && add("left", 0) < joining_.place.world_size) {
    if (clock.read() > joining_.timeout) {
      end_process(stall_message("another rank", "close", joining_.timeout));
    }
    std::this_thread::sleep_for(kPollTime);
  }
  if (launcher_) launcher_->leave();
}

}  // namespace mezzo::transport
