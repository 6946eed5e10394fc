#include "env/job.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/cuda.h>

#include <atomic>
#include <exception>

#include "env/backends.h"
#include "env/environment.h"
#include "mezzo/error.h"
#include "transport/transport.h"

namespace mezzo::detail::env {
namespace {

std::atomic<bool> ranks_were_asked_for{false};
std::atomic<bool> has_connected{false};
std::atomic<bool> has_own_mpi{false};

bool wants_ranks() { return ranks_were_asked_for || !config_variable().empty(); }

void make_own_gpu_current() {
  if (place().rank == 0 || !is_distributed()) return;
  const c10::Device own = device_of_rank();
  if (own.is_cuda()) c10::impl::VirtualGuardImpl(own.type()).setDevice(own);
}

// A program that says `torch::kCUDA` must get its rank's GPU before it first calls mezzo.
[[maybe_unused]] const bool was_gpu_chosen = []() noexcept {
  try {
    make_own_gpu_current();
    return true;
  } catch (const std::exception&) {
    return false;  // The first call meets the same fault, and can report it.
  }
}();

}  // namespace

const transport::Place& place() {
  static std::exception_ptr fault;
  static const transport::Place found = [] {
    try {
      return transport::find_place();
    } catch (const Error&) {
      fault = std::current_exception();
      return transport::Place{};
    }
  }();
  // To a program that trains alone, RANK and the like may mean something else.
  if (fault && wants_ranks()) std::rethrow_exception(fault);
  return found;
}

bool is_distributed() {
  if (place().world_size == 1) return false;
  if (has_connected) return true;
  const bool is_wanted = wants_ranks() || place().launcher == transport::Launcher::mezzo_run;
  return is_wanted && !communicates_itself();
}

void ask_for_ranks() {
  if (!ranks_were_asked_for.exchange(true)) make_own_gpu_current();
}

bool communicates_itself() {
  if (place().world_size == 1 || has_connected) return false;
  if (!has_own_mpi) has_own_mpi = transport::program_started_mpi();
  return has_own_mpi;
}

void note_connection() { has_connected = true; }

c10::Device device_of_rank() {
  if (!has_kernels(c10::kCUDA) || !torch::cuda::is_available()) return c10::kCPU;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): it is a count.
  const auto count = static_cast<int>(torch::cuda::device_count());
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(place().gpu_among(count))};
}

}  // namespace mezzo::detail::env
