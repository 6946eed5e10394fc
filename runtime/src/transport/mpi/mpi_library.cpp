#include "transport/mpi/mpi_library.h"

#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>

#include "mezzo/error.h"
#include "transport/common/faults.h"
#include "transport/common/launcher_link.h"
#include "transport/common/waiting.h"

namespace mezzo::transport {
namespace {

#ifdef MPICH_VERSION
constexpr bool kIsMpich = true;
#else
constexpr bool kIsMpich = false;
#endif

std::string library_name() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  std::string name;
  for (const char letter : std::string(text.data())) {
    if (letter == '\n' || letter == ',') break;
    const bool is_blank = letter == ' ' || letter == '\t';
    if (!is_blank || (!name.empty() && name.back() != ' ')) name += is_blank ? ' ' : letter;
  }
  return name;
}

[[noreturn]] void refuse_launcher(const Place& place) {
  throw Error("mezzo was built with \"" + library_name() +
              "\", which this launcher cannot start.\n" +
              (place.launcher == Launcher::slurm
                   ? "Give srun the --mpi option for it (pmi2 for MPICH, pmix for Open MPI)."
                   : "Use the mpirun that comes with it."));
}

void check_world(const Place& place) {
  int rank = 0;
  int size = 0;
  check_mpi(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
  check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size));
  // Under a launcher that it does not know, MPI makes each process a world of its own.
  if (rank == place.rank && size == place.world_size) return;
  unlink_shared_memory();
  refuse_launcher(place);
}

}  // namespace

void start_mpi(const Joining& joining) {
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) {
    throw Error(
        "the program has started MPI itself, and mezzo cannot share it.\nRemove the program's MPI "
        "calls: mezzo::rank(), mezzo::barrier() and mezzo::average() take their place.");
  }
  std::optional<LauncherLink> launcher = LauncherLink::open(joining);
  if (kIsMpich ? !launcher && is_set("OMPI_COMM_WORLD_SIZE") : launcher.has_value()) {
    refuse_launcher(joining.place);
  }
  if (launcher) launcher->meet("here");

  const Alarm alarm(joining.timeout + kSetUpTime,
                    stall_message("another rank", "MPI_Init", joining.timeout));
  int thread_support = 0;
  // To MPI the main thread is the one that starts it.
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &thread_support));
  check_mpi(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  check_world(joining.place);
}

void finish_mpi(const Joining& joining) {
  const Alarm alarm(joining.timeout + kSetUpTime,
                    stall_message("another rank", "MPI_Finalize", joining.timeout));
  check_mpi(MPI_Finalize());
}

void unlink_shared_memory() {
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    const size_t path = line.find("/dev/shm/mpich_");
    if (path != std::string::npos) unlink(line.c_str() + path);
  }
}

void check_mpi(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  end_in_turn(std::string("MPI failed: ") + text.data());
}

void abort_job(const Place& place, const std::string& message) {
  // By default srun lets the other tasks go on when one fails.
  if (place.launcher != Launcher::slurm) end_process(message);
  print_fault(message);
  MPI_Abort(MPI_COMM_WORLD, kFailedExit);
  std::_Exit(kFailedExit);
}

}  // namespace mezzo::transport
