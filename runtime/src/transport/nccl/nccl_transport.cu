// The collectives between GPUs.

#include <cuda_runtime.h>
#include <nccl.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>

#include "mezzo/error.h"
#include "transport/common/faults.h"
#include "transport/nccl/job_store.h"
#include "transport/nccl/shared_gpus.h"
#include "transport/nccl/watchdog.h"
#include "transport/plugin.h"

namespace mezzo::transport {
namespace {

// exchange() works in rounds of this size: to free a pinned buffer for a larger one would wait for
// every stream.
constexpr size_t kExchangeRowBytes = 16 << 10;

void check_cuda(cudaError_t result) {
  if (result != cudaSuccess) end_process(std::string("CUDA failed: ") + cudaGetErrorString(result));
}

void check_nccl(ncclResult_t result) {
  if (result == ncclSuccess) return;
  end_in_turn(std::string("NCCL failed: ") + ncclGetErrorString(result) + ". " +
              ncclGetLastError(nullptr) + "\nNCCL_DEBUG=INFO shows more.");
}

// At exit CUDA may have shut down before the transport closes.
bool has_finished(cudaError_t query) {
  if (query == cudaErrorNotReady) return false;
  if (query != cudaErrorCudartUnloading) check_cuda(query);
  return true;
}

// Returns the GPU's address on its bus.
std::string use_gpu(int gpu) {
  std::array<char, 32> bus_id{};
  cudaError_t result = cudaSetDevice(gpu);
  if (result == cudaSuccess) result = cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), gpu);
  if (result == cudaSuccess) return bus_id.data();
  throw Error("cannot use GPU " + std::to_string(gpu) + ": " + cudaGetErrorString(result) +
              ".\nCheck nvidia-smi and CUDA_VISIBLE_DEVICES.");
}

ncclDataType_t nccl_type(kernels::Dtype type) {
  if (type == kernels::Dtype::fp16) return ncclFloat16;
  return type == kernels::Dtype::bf16 ? ncclBfloat16 : ncclFloat32;
}

class NcclTransport final : public Transport {
 public:
  explicit NcclTransport(const Joining& joining)
      : joining_(joining),
        rank_(joining.place.rank),
        size_(joining.place.world_size),
        bus_id_(use_gpu(joining.gpu)),
        store_(joining),
        watchdog_(joining, store_) {
    disguise_shared_gpu(store_, rank_, bus_id_);
    const ncclUniqueId id = share_id();
    watchdog_.watch("connect", [&]() -> Watchdog::IsDone {
      check_nccl(ncclCommInitRank(&tensors_, size_, id, rank_));
      prepare_exchange();
      return [] { return true; };
    });
  }

  void exchange(const void* mine, void* all, size_t bytes) override {
    size_t offset = 0;
    do {
      const size_t count = std::min(kExchangeRowBytes, bytes - offset);
      // Even with nothing to say it waits for the ranks.
      const size_t row_bytes = std::max<size_t>(count, 1);
      char* own_row = exchange_rows_ + rank_ * row_bytes;
      std::copy_n(static_cast<const char*>(mine) + offset, count, own_row);
      queue("exchange", notes_, exchange_stream_, [&] {
        return ncclAllGather(own_row, exchange_rows_, row_bytes, ncclUint8, notes_,
                             exchange_stream_);
      });
      for (WaitClock clock; !has_finished(cudaStreamQuery(exchange_stream_));) {
        pause_after(clock.read());
      }
      check_health(notes_);
      for (int rank = 0; rank < size_; ++rank) {
        std::copy_n(exchange_rows_ + rank * row_bytes, count,
                    static_cast<char*>(all) + rank * bytes + offset);
      }
      offset += count;
    } while (offset < bytes);
  }

  void all_gather(void* rows, size_t row_bytes, Stream stream) override {
    auto* const on = static_cast<cudaStream_t>(stream);
    const char* own_row = static_cast<char*>(rows) + rank_ * row_bytes;
    queue("all_gather", tensors_, on,
          [&] { return ncclAllGather(own_row, rows, row_bytes, ncclUint8, tensors_, on); });
  }

  void reduce_scatter(const void* rows, void* terms, size_t row_elements, kernels::Dtype type,
                      Stream stream) override {
    auto* const on = static_cast<cudaStream_t>(stream);
    queue("reduce_scatter", tensors_, on, [&] {
      return ncclReduceScatter(rows, terms, row_elements, nccl_type(type), ncclSum, tensors_, on);
    });
  }

  int terms() const override { return 1; }

  void broadcast(void* buffer, size_t bytes, Stream stream) override {
    auto* const on = static_cast<cudaStream_t>(stream);
    queue("broadcast", tensors_, on,
          [&] { return ncclBroadcast(buffer, buffer, bytes, ncclUint8, 0, tensors_, on); });
  }

  void close() override {
    watchdog_.sign_off();
    {
      const Alarm alarm(joining_.timeout + kSetUpTime,
                        stall_message("another rank", "close", joining_.timeout));
      // All work is done, so a failure to clean up spoils nothing.
      ncclCommDestroy(notes_);
      ncclCommDestroy(tensors_);
      cudaStreamDestroy(exchange_stream_);
      cudaFreeHost(exchange_rows_);
    }
    store_.leave();
  }

 private:
  ncclUniqueId share_id() {
    ncclUniqueId id{};
    if (rank_ == 0) check_nccl(ncclGetUniqueId(&id));
    const std::string mine(id.internal, rank_ == 0 ? sizeof id.internal : 1);
    store_.gather("id", mine)[0].copy(id.internal, sizeof id.internal);
    return id;
  }

  // A communicator runs its calls in order, whatever their streams, so exchange() has its own.
  void prepare_exchange() {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    // Its kernel may wait for minutes, and must leave room for the others.
    config.minCTAs = config.maxCTAs = 1;
    check_nccl(ncclCommSplit(tensors_, /*color=*/0, rank_, &notes_, &config));
    int highest_priority = 0;
    check_cuda(cudaDeviceGetStreamPriorityRange(nullptr, &highest_priority));
    check_cuda(
        cudaStreamCreateWithPriority(&exchange_stream_, cudaStreamNonBlocking, highest_priority));
    // NCCL works on it in place, since a copy could queue behind the caller's.
    check_cuda(cudaHostAlloc(&exchange_rows_, size_ * kExchangeRowBytes, cudaHostAllocMapped));
  }

  static void check_health(ncclComm_t communicator) {
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(communicator, &state));
    check_nccl(state);
  }

  template <class Launch>
  void queue(const char* name, ncclComm_t communicator, cudaStream_t stream, const Launch& launch) {
    watchdog_.watch(name, [&]() -> Watchdog::IsDone {
      check_nccl(launch());
      cudaEvent_t created = nullptr;
      check_cuda(cudaEventCreateWithFlags(&created, cudaEventDisableTiming));
      const std::shared_ptr<CUevent_st> event(created, cudaEventDestroy);
      check_cuda(cudaEventRecord(created, stream));
      return [event, communicator, gpu = joining_.gpu] {
        // On the watchdog's thread CUDA would otherwise make a context on GPU 0.
        cudaSetDevice(gpu);
        check_health(communicator);
        return has_finished(cudaEventQuery(event.get()));
      };
    });
  }

  Joining joining_;
  int rank_;
  int size_;
  std::string bus_id_;
  JobStore store_;
  Watchdog watchdog_;
  ncclComm_t tensors_ = nullptr;
  ncclComm_t notes_ = nullptr;
  cudaStream_t exchange_stream_ = nullptr;
  char* exchange_rows_ = nullptr;
};

}  // namespace
}  // namespace mezzo::transport

mezzo::transport::Transport* mezzo_join(const mezzo::transport::Joining& joining) {
  return new mezzo::transport::NcclTransport(joining);
}
