#include "env/job.h"

#include <torch/cuda.h>

#include "env/backends.h"
#include "env/environment.h"
#include "mezzo/error.h"
#include "torch_compat/streams.h"
#include "transport/transport.h"

namespace mezzo::detail::env {

Job::Job() {
  try {
    place_ = transport::find_place();
  } catch (const Error&) {
    fault_ = std::current_exception();
  }
}

bool Job::wants_ranks() const { return was_asked_ || !config_variable().empty(); }

const transport::Place& Job::place() const {
  // To a program that trains alone, RANK and the like may mean something else.
  if (fault_ && wants_ranks()) std::rethrow_exception(fault_);
  return place_;
}

bool Job::is_distributed() {
  if (place().world_size == 1) return false;
  if (has_connected_) return true;
  const bool is_wanted = wants_ranks() || place().launcher == transport::Launcher::mezzo_run;
  return is_wanted && !communicates_itself();
}

void Job::ask_for_ranks() {
  if (!was_asked_.exchange(true)) make_own_gpu_current();
}

bool Job::communicates_itself() {
  if (place().world_size == 1 || has_connected_) return false;
  if (!has_own_mpi_) has_own_mpi_ = transport::program_started_mpi();
  return has_own_mpi_;
}

void Job::make_own_gpu_current() {
  if (place().rank == 0 || !is_distributed()) return;
  const c10::Device own = device();
  if (own.is_cuda()) compat::set_current_device(own);
}

c10::Device Job::device() const {
  if (!has_kernels(c10::kCUDA) || !torch::cuda::is_available()) return c10::kCPU;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a count.
  const auto count = static_cast<int>(torch::cuda::device_count());
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(place().gpu_among(count))};
}

}  // namespace mezzo::detail::env
