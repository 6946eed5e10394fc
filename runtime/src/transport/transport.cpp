#include "transport/transport.h"

#include <dlfcn.h>

#include <atomic>
#include <filesystem>
#include <string>

#include "mezzo/error.h"
#include "transport/plugin.h"

namespace mezzo::transport {
namespace {

std::atomic<bool> mezzo_started_mpi = false;

struct Plugin {
  const char* file;
  const char* need;
  const char* way_out;
};

constexpr Plugin kMpi{MEZZO_MPI_PLUGIN, "ranks on the CPU need MPI",
                      "Install MPICH (pip install mpich)"};
constexpr Plugin kNccl{MEZZO_NCCL_PLUGIN, "ranks on GPUs need NCCL",
                       "Install NCCL and a LibTorch that has it (pip's torch is both)"};

// Beside libmezzo.so. A program that links these objects itself has the folder in its run path.
std::string locate(const Plugin& plugin) {
  Dl_info own{};
  if (dladdr(&mezzo_started_mpi, &own) == 0) return plugin.file;
  const std::filesystem::path beside =
      std::filesystem::path(own.dli_fname).replace_filename(plugin.file);
  std::error_code ignored;
  return std::filesystem::exists(beside, ignored) ? beside.string() : plugin.file;
}

// It stays loaded, since MPI and NCCL leave threads and exit handlers behind.
decltype(&mezzo_join) load(const Plugin& plugin) {
  void* library = dlopen(locate(plugin).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? dlsym(library, "mezzo_join") : nullptr;
  if (entry == nullptr) {
    throw Error(std::string(plugin.need) + ", but mezzo's plugin for it cannot be loaded: " +
                dlerror() + ".\n" + plugin.way_out +
                ", then run cmake and build again. If mezzo is not from pip or the archive, build "
                "and install it again first.");
  }
  return reinterpret_cast<decltype(&mezzo_join)>(entry);
}

}  // namespace

std::unique_ptr<Transport> connect(const Place& place, std::optional<int> gpu) {
  const Joining joining{place, timeout_variable(), gpu.value_or(0)};
  if (gpu) return std::unique_ptr<Transport>(load(kNccl)(joining));
  if (place.launcher == Launcher::torchrun) {
    throw Error(
        "RANK and WORLD_SIZE say that torchrun started this job, but ranks on the CPU need MPI, "
        "which torchrun cannot start.\nUse mezzo-run, mpirun or srun, or train on GPUs.");
  }
  const auto join = load(kMpi);
  if (!program_started_mpi()) mezzo_started_mpi = true;
  return std::unique_ptr<Transport>(join(joining));
}

bool program_started_mpi() {
  if (mezzo_started_mpi) return false;
  const auto initialized = reinterpret_cast<int (*)(int*)>(dlsym(RTLD_DEFAULT, "MPI_Initialized"));
  int started = 0;
  return initialized != nullptr && initialized(&started) == 0 && started != 0;
}

}  // namespace mezzo::transport
