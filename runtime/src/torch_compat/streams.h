// A GPU runs its streams side by side, and LibTorch gives freed memory straight back to the stream
// that allocated it. So a tensor that passes to another stream needs two things: that stream must
// wait for the values, and the allocator must wait for that stream. The CPU has one stream.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

#include <vector>

namespace mezzo::detail::compat {

c10::Stream current_stream(c10::Device device);
/// A high-priority stream of a GPU, from LibTorch's pool.
c10::Stream side_stream(c10::Device device);

/// Records an event after the work that a GPU's `stream` has been given so far.
c10::Event event_on(c10::Stream stream);
/// Makes the host wait for the event.
void wait_for_event(const c10::Event& event);
/// What `consumer` is given from now on runs after what `producer` has been given so far.
void wait_for_stream(c10::Stream consumer, c10::Stream producer);
/// Once `tensor` is freed, its memory is not reused until `stream` has caught up.
void record_stream(const at::Tensor& tensor, c10::Stream stream);

/// The stream that computes some values, and the others that have waited for it.
class ProducerStream {
 public:
  explicit ProducerStream(c10::Device device) : stream_(current_stream(device)) {}

  c10::Stream get() const { return stream_; }
  bool is_current() const;
  /// Lets the current stream read the values. Returns whether it had to be told to wait.
  bool admit_current_stream();

 private:
  c10::Stream stream_;
  std::vector<c10::Stream> consumers_;
};

/// Waits for all of the GPU's streams.
void synchronize_device(c10::Device gpu);

void set_current_device(c10::Device gpu);

}  // namespace mezzo::detail::compat
