#include "transport/nccl/job_store.h"

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <thread>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "mezzo/error.h"
#include "transport/common/faults.h"

namespace mezzo::transport {
namespace {

using namespace std::chrono_literals;

c10d::TCPStoreOptions store_options(uint16_t port, Seconds timeout) {
  c10d::TCPStoreOptions options;
  options.port = port;
  options.waitWorkers = false;
  // mezzo's own time-out comes first, since it names a rank.
  options.timeout = std::chrono::duration_cast<std::chrono::milliseconds>(timeout + 1min);
  return options;
}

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
  options.masterListenFd = listener;
}

// LibTorch's errors go on with a stack trace.
std::string first_line(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find('\n'));
}

}  // namespace

template <class Request>
auto JobStore::ask(const Request& request) {
  const std::lock_guard lock(mutex_);
  try {
    ++requests_and_answers_;
    auto answer = request();
    ++requests_and_answers_;
    return answer;
  } catch (const std::exception& error) {
    end_in_turn(keeper() + " has ended, or cannot be reached: " + first_line(error));
  }
}

JobStore::JobStore(const Joining& joining)
    : joining_(joining),
      launcher_(LauncherLink::open(joining)),
      point_(find_meeting_point(joining.place, launcher_.has_value())),
      // torchrun's store outlives the ranks that it restarts.
      prefix_("mezzo/" + text_variable("TORCHELASTIC_RESTART_COUNT") + "/"),
      guard_(100ms, [this] { end_if_silent(); }) {
  if (joining.place.rank == 0 && !point_.is_torchruns) serve();
  if (launcher_) {
    const std::string address = launcher_->meet(point_.host + ":" + std::to_string(point_.port));
    const size_t colon = address.rfind(':');
    point_.host = address.substr(0, colon);
    point_.port = static_cast<uint16_t>(std::stoi(address.substr(colon + 1)));
  }
  if (!store_) connect();
}

JobStore::~JobStore() = default;

void JobStore::serve() {
  c10d::TCPStoreOptions options = store_options(point_.port, joining_.timeout);
  options.isServer = true;
  try {
    if (point_.is_loopback()) bind_to_loopback(options);
    store_ = std::make_unique<c10d::TCPStore>("127.0.0.1", options);
  } catch (const std::exception& error) {
    throw Error("rank 0 cannot listen on port " + std::to_string(point_.port) + ": " +
                first_line(error) + ".\nSet MASTER_PORT to a free one.");
  }
  point_.port = store_->getPort();
}

void JobStore::connect() {
  store_ = ask([&] {
    return std::make_unique<c10d::TCPStore>(point_.host,
                                            store_options(point_.port, joining_.timeout));
  });
}

std::string JobStore::keeper() const { return point_.is_torchruns ? "torchrun" : "rank 0"; }

void JobStore::end_if_silent() {
  const int64_t seen = requests_and_answers_;
  if (seen % 2 == 0 || seen != last_seen_) silence_ = WaitClock();
  last_seen_ = seen;
  if (silence_.read() <= joining_.timeout + kRollCallTime) return;
  const std::string address = point_.host + ":" + std::to_string(point_.port);
  end_process(stall_message(keeper(), "a call to its store at " + address, joining_.timeout));
}

void JobStore::set(const std::string& key, const std::string& value) {
  ask([&] {
    store_->set(prefix_ + key, std::vector<uint8_t>(value.begin(), value.end()));
    return true;
  });
}

std::optional<std::string> JobStore::find(const std::string& key) {
  return ask([&]() -> std::optional<std::string> {
    if (!store_->check({prefix_ + key})) return std::nullopt;
    return store_->get_to_str(prefix_ + key);
  });
}

int64_t JobStore::add(const std::string& counter, int64_t amount) {
  return ask([&] { return store_->add(prefix_ + counter, amount); });
}

std::vector<std::string> JobStore::gather(const std::string& topic, const std::string& mine) {
  const int ranks = joining_.place.world_size;
  const auto key_of = [&](int rank) { return topic + "/" + std::to_string(rank); };
  set(key_of(joining_.place.rank), mine);
  add(topic, 1);
  for (WaitClock clock; add(topic, 0) < ranks; std::this_thread::sleep_for(20ms)) {
    if (clock.read() <= joining_.timeout) continue;
    std::vector<int> missing;
    for (int rank = 0; rank < ranks; ++rank) {
      if (!find(key_of(rank))) missing.push_back(rank);
    }
    if (missing.empty()) break;
    end_process(stall_message(name_ranks(missing), "connect", joining_.timeout));
  }
  std::vector<std::string> keys(ranks);
  for (int rank = 0; rank < ranks; ++rank) keys[rank] = prefix_ + key_of(rank);
  std::vector<std::string> all;
  for (const std::vector<uint8_t>& value : ask([&] { return store_->multiGet(keys); })) {
    all.emplace_back(value.begin(), value.end());
  }
  return all;
}

void JobStore::leave() {
  add("left", 1);
  WaitClock clock;
  while (joining_.place.rank == 0 && add("left", 0) < joining_.place.world_size) {
    if (clock.read() > joining_.timeout) {
      end_process(stall_message("another rank", "close", joining_.timeout));
    }
    std::this_thread::sleep_for(5ms);
  }
  if (launcher_) launcher_->leave();
}

}  // namespace mezzo::transport
