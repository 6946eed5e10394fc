#include "torch_compat/streams.h"

#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/cuda.h>

#include <algorithm>
#include <thread>

#include "torch_compat/version.h"

namespace mezzo::detail::compat {

c10::Stream current_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

c10::Stream side_stream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type())
      .getStreamFromGlobalPool(device, /*isHighPriority=*/true);
}

c10::Event event_on(c10::Stream stream) {
  c10::Event event(stream.device_type());
  event.record(stream);
  return event;
}

void wait_for_event(const c10::Event& event) {
#if MEZZO_TORCH_SINCE(2, 4)
  event.synchronize();
#else
  while (!event.query()) std::this_thread::yield();
#endif
}

void wait_for_stream(c10::Stream consumer, c10::Stream producer) {
  if (consumer != producer) event_on(producer).block(consumer);
}

void record_stream(const at::Tensor& tensor, c10::Stream stream) {
  if (!tensor.defined() || tensor.is_cpu() || tensor.device() != stream.device()) return;
  if (tensor.is_sparse()) {
    record_stream(tensor._indices(), stream);
    return record_stream(tensor._values(), stream);
  }
  c10::impl::VirtualGuardImpl(stream.device_type())
      .recordDataPtrOnStream(tensor.storage().data_ptr(), stream);
}

bool ProducerStream::is_current() const {
  return stream_.device().is_cpu() || stream_ == current_stream(stream_.device());
}

bool ProducerStream::admit_current_stream() {
  if (is_current()) return false;
  const c10::Stream consumer = current_stream(stream_.device());
  if (std::count(consumers_.begin(), consumers_.end(), consumer) != 0) return false;
  wait_for_stream(consumer, stream_);
  consumers_.push_back(consumer);
  return true;
}

void synchronize_device(c10::Device gpu) { torch::cuda::synchronize(gpu.index()); }

void set_current_device(c10::Device gpu) { c10::impl::VirtualGuardImpl(gpu.type()).setDevice(gpu); }

}  // namespace mezzo::detail::compat
