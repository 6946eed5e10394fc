#include "transport/common/meeting_point.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <functional>

#include "mezzo/error.h"
#include "transport/variables.h"

namespace mezzo::transport {
namespace {

// "gpu07" for "gpu[07-09,12],login1".
std::string first_host(const std::string& slurm_list) {
  std::string host;
  for (size_t at = 0; at < slurm_list.size() && slurm_list[at] != ','; ++at) {
    if (slurm_list[at] != '[') {
      host += slurm_list[at];
      continue;
    }
    host += slurm_list.substr(at + 1, slurm_list.find_first_of(",-]", at) - at - 1);
    at = slurm_list.find(']', at);
    if (at == std::string::npos) break;
  }
  return host;
}

bool is_one_machine(const Place& place) {
  if (place.world_size == 1 || place.launcher == Launcher::mezzo_run) return true;
  if (place.launcher == Launcher::slurm) return text_variable("SLURM_STEP_NUM_NODES") == "1";
  const std::string all = std::to_string(place.world_size);
  return place.launcher == Launcher::mpirun && (text_variable("MPI_LOCALNRANKS") == all ||
                                                text_variable("OMPI_COMM_WORLD_LOCAL_SIZE") == all);
}

std::string find_host(const Place& place, bool has_launcher_link) {
  if (is_one_machine(place)) return "127.0.0.1";
  if (is_set("MASTER_ADDR")) return text_variable("MASTER_ADDR");
  if (has_launcher_link) return host_name();
  if (place.launcher == Launcher::slurm && is_set("SLURM_STEP_NODELIST")) {
    return first_host(text_variable("SLURM_STEP_NODELIST"));
  }
  throw Error(
      "this launcher does not say where rank 0 runs.\nSet MASTER_ADDR to that machine for every "
      "rank, as in: mpirun -x MASTER_ADDR=node1 ...");
}

// Jobs that share a machine should get different ports, below Linux's ephemeral range.
uint16_t port_of_job() {
  const std::string job = text_variable("SLURM_JOB_ID") + "." + text_variable("SLURM_STEP_ID");
  const std::string mpi_job = text_variable("PMIX_NAMESPACE");
  return 20000 + std::hash<std::string>()(mpi_job.empty() ? job : mpi_job) % 10000;
}

uint16_t find_port(const Place& place, bool has_launcher_link) {
  if (place.world_size == 1 || has_launcher_link) return 0;
  if (place.launcher != Launcher::torchrun && !is_set("MASTER_PORT")) return port_of_job();
  return number_variable("MASTER_PORT", 1, UINT16_MAX);
}

}  // namespace

MeetingPoint find_meeting_point(const Place& place, bool has_launcher_link) {
  const bool is_torchruns = place.launcher == Launcher::torchrun && place.world_size > 1 &&
                            text_variable("TORCHELASTIC_USE_AGENT_STORE") == "True";
  return {find_host(place, has_launcher_link), find_port(place, has_launcher_link), is_torchruns};
}

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

}  // namespace mezzo::transport
