#pragma once

#include <ATen/core/Tensor.h>

#include <limits>
#include <memory>
#include <vector>

#include "env/device_value.h"
#include "mezzo/kernels/backend.h"
#include "zero/sharded_gradient.h"

namespace mezzo::detail::amp {

class Context;

/// Where the kernels that judge these tensors' gradients run.
c10::Device home_device_of(const std::vector<at::Tensor>& leaves);

/// The gradients of some leaves, as one batch for the kernels.
///
/// LibTorch rescales those that the kernels cannot take (sparse, double, differentiable, or on
/// another device), and their norms stand in for them. So does a sharded one's norm over all ranks,
/// which are then all to call measure(). So one summary always covers them all.
class Gradients {
 public:
  explicit Gradients(Context& context, c10::Device home) : context_(context), home_(home) {}

  /// `leaf` must have a gradient. `flag` is optional, and on the home device.
  void add(const at::Tensor& leaf, int32_t* flag = nullptr,
           kernels::MarkUpdate mark_update = kernels::MarkUpdate::keep);

  /// A gradient that belongs to no leaf. It may be replaced, and must outlive this object.
  void add_value(at::Tensor& gradient);

  /// Updates the marks, after multiplying or dividing by `scale` if it is defined.
  void rescale(const at::Tensor& scale, bool divide);

  /// Updates the marks. The summary's culprit counts in the order of add().
  env::DeviceSummary measure(double max_norm = std::numeric_limits<double>::infinity()) const;

  /// Whether any is an ordinary tensor, in which each rank may have found an overflow of its own.
  bool may_differ_between_ranks() const;

  void clip(const env::DeviceSummary& summary) const;

 private:
  struct Entry {
    at::Tensor leaf;  ///< Keeps `gradient` alive, if it is a leaf's.
    at::Tensor* gradient;
    int32_t* flag;
    kernels::MarkUpdate mark_update;
    std::shared_ptr<zero::ShardedGradient> sharded = nullptr;
  };

  bool kernels_can_take(const at::Tensor& gradient) const;
  void separate_shared_memory();
  std::vector<std::shared_ptr<zero::ShardedGradient>> sharded() const;
  std::vector<kernels::GradientItem> items(bool writes, std::vector<at::Tensor>& norms) const;

  Context& context_;
  c10::Device home_;
  std::vector<Entry> entries_;
};

}  // namespace mezzo::detail::amp
