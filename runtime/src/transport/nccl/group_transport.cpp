#include "transport/nccl/group_transport.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "transport/common/faults.h"

namespace mezzo::transport {
namespace {

[[noreturn]] void end_for_nccl(const std::string& cause) {
  end_in_turn("NCCL failed: " + cause + "\nNCCL_DEBUG=INFO shows more.");
}

template <class Call>
void call_group(const Call& call) {
  try {
    call();
  } catch (const c10::Error& error) {
    end_for_nccl(error.what_without_backtrace());
  } catch (const std::exception& error) {
    end_for_nccl(error.what());
  }
}

/// The work goes on the current stream, and not on one of the group's own.
template <class Options>
Options on_current_stream() {
  Options options;
  options.asyncOp = false;
  return options;
}

c10::ScalarType scalar_type(kernels::Dtype type) {
  if (type == kernels::Dtype::fp32) return c10::kFloat;
  return type == kernels::Dtype::fp16 ? c10::kHalf : c10::kBFloat16;
}

}  // namespace

GroupTransport::GroupTransport(const Joining& joining, c10::Device device,
                               const std::string& gpu_uuid, const MakeGroup& make_group)
    : joining_(joining), device_(device), store_(joining), rounds_(joining, store_) {
  sharpen_sleeps();
  disguise_shared_gpu(gpu_uuid);
  const Alarm alarm(joining.timeout + kSetUpTime,
                    stall_message("another rank", "connect", joining.timeout));
  call_group([&] { group_ = make_group(store_.for_process_group()); });
  monitor_.emplace(kSearchTime / 8, [this] { end_if_group_failed(); });
}

// NCCL refuses two ranks on one GPU, unless they seem to be on different machines. It reads the
// variable once, at its first call.
void GroupTransport::disguise_shared_gpu(const std::string& gpu_uuid) {
  const std::vector<std::string> gpus = rounds_.gather("connect", gpu_uuid);
  if (std::count(gpus.begin(), gpus.end(), gpu_uuid) == 1) return;
  const std::string host = host_name() + "-rank-" + std::to_string(joining_.place.rank);
  setenv("NCCL_HOSTID", host.c_str(), /*overwrite=*/1);
}

void GroupTransport::exchange(const void* mine, void* all, size_t bytes) {
  auto* row = static_cast<char*>(all);
  for (const std::string& each :
       rounds_.gather("exchange", {static_cast<const char*>(mine), bytes})) {
    row += each.copy(row, bytes);
  }
}

void GroupTransport::all_gather(void* rows, size_t row_bytes) {
  if (row_bytes == 0) return;
  const Place& place = joining_.place;
  at::Tensor all = view(rows, row_bytes * place.world_size, c10::kByte);
  at::Tensor own = view(static_cast<char*>(rows) + place.rank * row_bytes, row_bytes, c10::kByte);
  queue("all_gather", [&] {
    return group_.collectives->_allgather_base(all, own,
                                               on_current_stream<c10d::AllgatherOptions>());
  });
}

void GroupTransport::reduce_scatter(const void* rows, void* terms, size_t row_elements,
                                    kernels::Dtype type) {
  if (row_elements == 0) return;
  at::Tensor all = view(rows, row_elements * joining_.place.world_size, scalar_type(type));
  at::Tensor sum = view(terms, row_elements, scalar_type(type));
  queue("reduce_scatter", [&] {
    return group_.collectives->_reduce_scatter_base(
        sum, all, on_current_stream<c10d::ReduceScatterOptions>());
  });
}

void GroupTransport::broadcast(void* buffer, size_t bytes) {
  if (bytes == 0) return;
  std::vector<at::Tensor> tensors{view(buffer, bytes, c10::kByte)};
  queue("broadcast", [&] {
    return group_.collectives->broadcast(tensors, on_current_stream<c10d::BroadcastOptions>());
  });
}

void GroupTransport::close() {
  rounds_.gather(StoreRounds::kClose, "");
  {
    const Alarm alarm(joining_.timeout + kSetUpTime,
                      stall_message("another rank", "close", joining_.timeout));
    call_group([&] { group_.shut_down(); });
  }
  monitor_.reset();
  // Its threads use the store until they are joined.
  group_ = {};
  store_.leave();
}

at::Tensor GroupTransport::view(const void* memory, size_t count, c10::ScalarType type) const {
  const auto size = static_cast<int64_t>(count);
  return at::for_blob(const_cast<void*>(memory), size)
      .options(at::TensorOptions(type).device(device_))
      .target_device(device_)
      .make_tensor();
}

template <class Collective>
void GroupTransport::queue(const char* call, const Collective& collective) {
  last_call_ = call;
  blocked_.time([&] {
    call_group([&] {
      // A group that returns work has yet to order the current stream after it. The host goes on.
      if (const c10::intrusive_ptr<c10d::Work> work = collective()) work->wait();
    });
  });
}

// Left alone, the group would end the process a minute after an error, and name no rank. It also
// does not time the call itself, in which NCCL may wait for other ranks to connect. Ranks queue a
// collective together and so time out together: those that report no time-out are at fault.
void GroupTransport::end_if_group_failed() {
  const GroupFailure failure = group_.failure();
  if (failure == GroupFailure::timeout || blocked_.read() > joining_.timeout) {
    rounds_.find_missing_ranks(last_call_.load());
  }
  if (failure != GroupFailure::none) end_for_nccl("a rank has died, or the network is down.");
}

}  // namespace mezzo::transport
