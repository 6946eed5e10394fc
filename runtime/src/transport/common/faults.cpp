#include "transport/common/faults.h"

#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <iterator>
#include <set>
#include <sstream>
#include <thread>

namespace mezzo::transport {
namespace {

std::atomic<int> abort_socket = -1;

void ask_launcher_to_abort() {
  if (abort_socket < 0) return;
  // mpirun drops the output that it has not yet passed on.
  std::this_thread::sleep_for(Seconds(0.5));
  const std::string request = "cmd=abort exitcode=" + std::to_string(kFailedExit) + "\n";
  send(abort_socket, request.data(), request.size(), MSG_NOSIGNAL);
}

std::string waited(const std::string& call, Seconds timeout) {
  std::ostringstream text;
  text << "waited " << timeout.count() << " s in " << call;
  return text.str();
}

}  // namespace

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr size_t kMostNamed = 16;
  const size_t named = std::min(ranks.size(), kMostNamed);
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (size_t i = 0; i < named; ++i) {
    if (i > 0) text += i + 1 == ranks.size() ? " and " : ", ";
    text += std::to_string(ranks[i]);
  }
  if (named < ranks.size()) text += " and " + std::to_string(ranks.size() - named) + " more";
  return text;
}

std::vector<int> ranks_not_in(const std::string& listed, int world_size) {
  std::istringstream numbers(listed);
  const std::set<int> present(std::istream_iterator<int>(numbers), {});
  std::vector<int> missing;
  for (int rank = 0; rank < world_size; ++rank) {
    if (present.count(rank) == 0) missing.push_back(rank);
  }
  return missing;
}

std::string first_line(const std::exception& error) {
  const std::string text = error.what();
  return text.substr(0, text.find('\n'));
}

std::string stall_message(const std::string& suspects, const std::string& call, Seconds timeout) {
  return suspects + " stalled: the others " + waited(call, timeout) +
         ".\nIf so long a pause is normal, raise MEZZO_TIMEOUT (in seconds).";
}

std::string deadlock_message(const std::string& call, Seconds timeout) {
  return "this rank " + waited(call, timeout) +
         ", and all the others are waiting too.\nCheck that every rank makes the same calls in the "
         "same order, and that the network works.";
}

std::string early_end_message(int ended_rank) {
  return name_ranks({ended_rank}) +
         " ended while the others wait for it.\nEvery rank must take the same number of steps, "
         "and make the same calls to mezzo.";
}

void abort_through(int launcher_socket) { abort_socket = launcher_socket; }

void print_fault(const std::string& message) {
  // Another thread may hold the lock, and be stuck.
  if (ftrylockfile(stdout) == 0) {
    std::fflush(stdout);
    funlockfile(stdout);
  }
  std::fputs(("mezzo: " + message + "\n").c_str(), stderr);
}

void end_process(const std::string& message) {
  print_fault(message);
  ask_launcher_to_abort();
  std::_Exit(kFailedExit);
}

void end_in_turn(const std::string& message) {
  std::this_thread::sleep_for(Seconds(2));
  end_process(message);
}

}  // namespace mezzo::transport
