// The collectives between GPUs: LibTorch's ProcessGroupNCCL, behind a GroupTransport.

#include <ATen/cuda/CUDAContext.h>
#include <torch/csrc/cuda/nccl.h>

#include <chrono>
#include <cstdlib>
#include <string>
#include <utility>

#include "mezzo/error.h"
#include "torch_compat/nccl_group.h"
#include "torch_compat/process_group.h"
#include "transport/common/faults.h"
#include "transport/nccl/group_transport.h"

namespace mezzo::transport {
namespace {

namespace compat = detail::compat;
using compat::NcclGroup;

// The group's options hold one of NCCL's structs, which grows from release to release.
void require_libtorchs_nccl_header() {
  const uint64_t version = torch::cuda::nccl::version();
  const std::pair<int, int> of_libtorch(version >> 32, (version >> 16) & 0xffff);
  if (std::pair(NCCL_MAJOR, NCCL_MINOR) >= of_libtorch) return;
  throw Error(c10::str("mezzo was built with the header of NCCL ", NCCL_MAJOR, ".", NCCL_MINOR,
                       ", but LibTorch with ", of_libtorch.first, ".", of_libtorch.second,
                       ".\nBuild mezzo again, with MEZZO_NCCL_INCLUDE_DIR at that one's nccl.h."));
}

// Containers can share a host name and a bus address, but not this.
std::string uuid_of(c10::Device gpu) {
  try {
    c10::cuda::set_device(gpu.index());
    const cudaUUID_t& uuid = at::cuda::getDeviceProperties(gpu.index())->uuid;
    return {uuid.bytes, sizeof uuid.bytes};
  } catch (const c10::Error& error) {
    throw Error("cannot use GPU " + std::to_string(gpu.index()) + ": " + first_line(error) +
                "\nCheck nvidia-smi and CUDA_VISIBLE_DEVICES.");
  }
}

Transport* join_gpus(const Joining& joining) {
  require_libtorchs_nccl_header();
  // With these the group would time only the collectives that the host waits for, and it waits for
  // none.
  for (const char* name : {"TORCH_NCCL_BLOCKING_WAIT", "NCCL_BLOCKING_WAIT"}) unsetenv(name);
  const c10::Device gpu(c10::kCUDA, static_cast<c10::DeviceIndex>(joining.gpu));
  return new GroupTransport(joining, gpu, uuid_of(gpu), [&](c10::intrusive_ptr<c10d::Store> store) {
    const auto options = NcclGroup::Options::create();
    options->timeout = std::chrono::ceil<std::chrono::milliseconds>(joining.timeout);
    compat::name_group(*options, "mezzo");
    auto group = c10::make_intrusive<NcclGroup>(std::move(store), joining.place.rank,
                                                joining.place.world_size, options);
    group->setBoundDeviceId(gpu);
    group->eagerConnectSingleDevice(gpu);
    return ProcessGroup{group, [group] { return compat::failure_of(*group); },
                        [group, gpu] { compat::shut_down(*group, gpu); }};
  });
}

}  // namespace
}  // namespace mezzo::transport

mezzo::transport::Transport* mezzo_join(const mezzo::transport::Joining& joining) {
  return mezzo::transport::join_gpus(joining);
}
