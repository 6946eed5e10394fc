// Whether each 16-bit kernel passed the test at its first use, by the call's *signature*: its op,
// types, options, kind of layout and sizes. Sizes over 64 count only by their power of two and
// remainder by 8, which is how kernels are chosen, so batches of many lengths need few tests.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <atomic>
#include <mutex>
#include <optional>
#include <unordered_map>

namespace mezzo::detail::autocast {

class Context;

struct KernelVerdict {
  bool is_right = true;
  /// The dimensions of fp32's first result, the outermost in memory first. Empty if not known.
  c10::DimVector order;
};

using Signature = uint64_t;

struct KernelVerdicts {
  /// Set before the first 16-bit product.
  std::atomic<bool> is_guarding{false};
  std::mutex mutex;
  std::unordered_map<Signature, KernelVerdict> reached;
  /// How many inconclusive tests each signature has had.
  std::unordered_map<Signature, int> tries;
};

Signature signature_of(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

std::optional<KernelVerdict> verdict_on(Context& context, Signature signature);
/// Records a test's result, and prints one line if the kernel is wrong. An empty result means that
/// the test was inconclusive, so a few later calls are tested too.
void record_verdict(Context& context, Signature signature,
                    const std::optional<KernelVerdict>& verdict, const c10::OperatorHandle& op,
                    c10::ArrayRef<c10::IValue> arguments);

c10::DimVector memory_order_of(const at::Tensor& tensor);
/// `tensor`, or a copy of it whose dimensions lie in memory in that order.
at::Tensor in_memory_order(const at::Tensor& tensor, const c10::DimVector& order);

/// The same values at every call, with mean 0 and variance 1. It uses a generator of its own.
at::Tensor fixed_noise(c10::IntArrayRef sizes, c10::Device device);

}  // namespace mezzo::detail::autocast
