#include "distributed/backend.h"

#include <cstring>

#include "env/backends.h"

namespace mezzo::detail::distributed {

void Backend::connect(const transport::Place& place, c10::Device device) {
  world_size_ = place.world_size;
  transport_ = transport::connect(
      place, device.is_cuda() ? std::optional<int>(device.index()) : std::nullopt);
}

void Backend::close() { transport_->close(); }

void Backend::exchange(const void* mine, void* all, size_t bytes) {
  if (!transport_) {
    std::memcpy(all, mine, bytes);
    return;
  }
  ++rounds_;
  transport_->exchange(mine, all, bytes);
}

void Backend::all_gather(const at::Tensor& rows, int64_t sharded_elements) {
  if (!transport_ || rows.numel() == 0) return;
  ++(sharded_elements > 0 ? gathers_ : others_);
  elements_ += sharded_elements > 0 ? sharded_elements : rows.numel();
  transport_->all_gather(rows.data_ptr(), rows.nbytes() / world_size_);
}

void Backend::reduce_scatter(const at::Tensor& rows, const at::Tensor& terms,
                             int64_t sharded_elements) {
  if (!transport_) {
    terms.copy_(rows);
    return;
  }
  ++reductions_;
  elements_ += sharded_elements;
  transport_->reduce_scatter(rows.const_data_ptr(), terms.data_ptr(), rows.numel() / world_size_,
                             env::kernel_type(rows.scalar_type()));
}

void Backend::broadcast(const at::Tensor& buffer) {
  if (!transport_ || buffer.numel() == 0) return;
  ++others_;
  transport_->broadcast(buffer.data_ptr(), buffer.nbytes());
}

}  // namespace mezzo::detail::distributed
