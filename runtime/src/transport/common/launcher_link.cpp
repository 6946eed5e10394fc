#include "transport/common/launcher_link.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <climits>
#include <vector>

#include "mezzo/error.h"
#include "transport/common/faults.h"
#include "transport/common/waiting.h"
#include "transport/pmi_message.h"

namespace mezzo::transport {
namespace {

constexpr const char* kLauncherGone = "the launcher has gone, so this rank ends too.";

// Published names are visible at once. Values that are `put` only travel with a barrier.
std::string service_of(int rank) { return "service=mezzo-rank-" + std::to_string(rank); }

}  // namespace

std::optional<LauncherLink> LauncherLink::open(const Joining& joining) {
  const Launcher launcher = joining.place.launcher;
  const bool is_hydra = launcher == Launcher::mpirun && !is_set("OMPI_COMM_WORLD_SIZE");
  if (launcher != Launcher::mezzo_run && !(is_hydra && is_set("PMI_FD"))) return std::nullopt;
  const int socket = number_variable("PMI_FD", 0, INT_MAX);
  struct stat status{};
  if (fstat(socket, &status) != 0 || !S_ISSOCK(status.st_mode)) {
    throw Error("the launcher's socket (PMI_FD=" + std::to_string(socket) +
                ") is closed.\nA script that starts the program must leave it open.");
  }
  if (is_hydra) abort_through(socket);
  return LauncherLink(joining, socket);
}

std::string LauncherLink::meet(const std::string& note) {
  ask("cmd=init pmi_version=1 pmi_subversion=1");
  ask("cmd=publish_name " + service_of(joining_.place.rank) + " port=" + note);
  send("cmd=barrier_in");
  WaitClock clock;
  while (!all_arrived_) {
    pollfd reply{socket_, POLLIN, 0};
    if (poll(&reply, 1, /*milliseconds=*/100) > 0) {
      all_arrived_ = pmi_field(receive(), "cmd") == "barrier_out";
    } else if (clock.read() > joining_.timeout) {
      end_if_ranks_are_missing();
    }
  }
  return note_of(0).value_or("");
}

void LauncherLink::leave() { ask("cmd=finalize"); }

void LauncherLink::send(const std::string& line) const {
  const std::string text = line + '\n';
  while (::send(socket_, text.data(), text.size(), MSG_NOSIGNAL) < 0) {
    if (errno != EINTR) end_process(kLauncherGone);
  }
}

// A byte at a time, since what follows the line is MPI's.
std::string LauncherLink::receive() const {
  std::string line;
  while (true) {
    char byte = 0;
    const ssize_t count = recv(socket_, &byte, 1, 0);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) end_process(kLauncherGone);
    if (byte == '\n') return line;
    line += byte;
  }
}

std::string LauncherLink::ask(const std::string& line) {
  send(line);
  std::string reply = receive();
  if (pmi_field(reply, "cmd") != "barrier_out") return reply;
  all_arrived_ = true;
  return receive();
}

std::optional<std::string> LauncherLink::note_of(int rank) {
  std::string note = pmi_field(ask("cmd=lookup_name " + service_of(rank)), "port");
  if (note.empty()) return std::nullopt;
  return note;
}

void LauncherLink::end_if_ranks_are_missing() {
  std::vector<int> missing;
  for (int rank = 0; rank < joining_.place.world_size; ++rank) {
    if (!note_of(rank)) missing.push_back(rank);
  }
  if (missing.empty()) return;
  end_process(stall_message(name_ranks(missing), "connect", joining_.timeout));
}

}  // namespace mezzo::transport
