#pragma once

#include <ATen/core/Tensor.h>

#include <limits>
#include <vector>

#include "env/device_value.h"
#include "mezzo/kernels/backend.h"
#include "zero/sharded_gradient.h"

namespace mezzo::detail::amp {

class Context;

/// The device on which the kernels check these leaves' gradients.
c10::Device home_device_of(const std::vector<at::Tensor>& leaves);

/// The gradients of some leaves, as one batch for the kernels.
///
/// LibTorch rescales those that the kernels cannot take (sparse, double, differentiable, or on
/// another device), and the kernels see their norms instead. They see a sharded gradient's norm
/// over all ranks, so all ranks must call measure(). One summary thus covers every gradient.
class Gradients {
 public:
  Gradients(Context& context, c10::Device home);
  Gradients(Gradients&&) = default;

  /// `leaf` must have a gradient. `flag` is optional, and on the home device.
  void add(const at::Tensor& leaf, int32_t* flag = nullptr,
           kernels::MarkUpdate flag_update = kernels::MarkUpdate::keep);

  /// Adds a gradient that belongs to no leaf. It may be replaced, and must outlive this object.
  void add_value(at::Tensor& gradient);

  /// Multiplies or divides by `scale` if it is defined, and updates the found_inf flags.
  void rescale(const at::Tensor& scale, bool divide);

  /// Updates the found_inf flags. The summary numbers the gradients in the order of add(). It is
  /// called once, and before the functions below.
  env::DeviceSummary measure(double max_norm = std::numeric_limits<double>::infinity());

  /// Whether some gradient is not sharded, so that only one rank may have seen it overflow.
  bool may_differ_between_ranks() const { return sharded_.size() < entries_.size(); }

  /// Whether the kernels can take every gradient, and no two share memory, as tied ones do.
  bool are_flat_and_apart() const;

  void clip(const env::DeviceSummary& summary) const;
  /// Clips only if the summary has a culprit. The host does not wait to learn that.
  void clip_if_skipped(const env::DeviceSummary& summary) const;

 private:
  struct Entry {
    at::Tensor leaf;  ///< Keeps `gradient` alive, if it is a leaf's.
    at::Tensor* gradient;
    int32_t* flag;
    kernels::MarkUpdate flag_update;
  };

  bool kernels_can_take(const at::Tensor& gradient) const;
  void separate_shared_memory();

  std::vector<kernels::GradientItem> items(bool writes, std::vector<at::Tensor>& norms) const;

  c10::Device home_;
  std::vector<Entry> entries_;
  zero::ShardedBatch sharded_;
};

}  // namespace mezzo::detail::amp
