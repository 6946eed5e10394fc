#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>

#include <cstring>
#include <type_traits>

#include "mezzo/kernels/backend.h"

namespace mezzo::detail::env {

/// One plain struct in a device's memory, for kernels to read and write. Copies share it.
template <class T>
class DeviceValue {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  /// Allocates the struct without initializing it.
  explicit DeviceValue(c10::Device device)
      : bytes_(at::empty({sizeof(T)}, at::TensorOptions(c10::kByte).device(device))) {}

  explicit DeviceValue(const T& value) : DeviceValue(c10::Device(c10::kCPU)) {
    std::memcpy(bytes_.data_ptr(), &value, sizeof(T));
  }

  T* get() const { return static_cast<T*>(bytes_.data_ptr()); }
  const at::Tensor& bytes() const { return bytes_; }
  void move_to(c10::Device device) { bytes_ = bytes_.to(device); }

  /// Copies the value to the host, and so waits for the device.
  T read() const { return *static_cast<const T*>(bytes_.cpu().const_data_ptr()); }

  /// The float at `offset`, as a zero-dimensional view.
  at::Tensor float_at(size_t offset) const {
    return bytes_.view(c10::kFloat).select(0, static_cast<int64_t>(offset / sizeof(float)));
  }

 private:
  at::Tensor bytes_;
};

using DeviceSummary = DeviceValue<kernels::GradientSummary>;

}  // namespace mezzo::detail::env
