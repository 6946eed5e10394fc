#include "zero/offload.h"

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>

#include "torch_compat/streams.h"

namespace mezzo::detail::zero {

c10::Stream CopyStreams::get(c10::Device gpu, bool to_host) {
  const std::lock_guard lock(mutex_);
  const int key = 2 * gpu.index() + (to_host ? 1 : 0);
  if (streams_.count(key) == 0) streams_.emplace(key, compat::side_stream(gpu));
  return streams_.at(key);
}

at::Tensor Home::empty(int64_t count, c10::ScalarType type) const {
  return at::empty({count}, options(type));
}

void Transfer::start(CopyStreams& streams) {
  c10::OptionalStreamGuard stream;
  for (const auto& [target, source] : copies_) {
    const c10::Device gpu = target.is_cpu() ? source.device() : target.device();
    if (!gpu.is_cpu() && !stream.current_stream()) {
      const c10::Stream own = streams.get(gpu, target.is_cpu());
      compat::wait_for_stream(own, compat::current_stream(gpu));
      stream.reset_stream(own);
    }
    target.copy_(source, /*non_blocking=*/true);
  }
  if (stream.current_stream()) copied_ = compat::event_on(*stream.current_stream());
}

void Transfer::finish() {
  if (copied_) compat::wait_for_event(*copied_);
  copied_.reset();
  copies_.clear();
}

}  // namespace mezzo::detail::zero
