// What the first use of a 16-bit kernel has shown, by the op's *signature*: its types, options,
// kind of layout and sizes. Sizes over 64 count by their power of two and their remainder by 8,
// since that is what kernels are chosen by, and batches of many lengths then need few tests.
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
  /// For signatures whose calls could not tell so far.
  std::unordered_map<Signature, int> tries;
};

Signature signature_of(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

std::optional<KernelVerdict> verdict_on(Context& context, Signature signature);
/// An empty verdict says that this call's values could not tell. A few later ones are tried.
/// For a kernel that is wrong it prints one line.
void record_verdict(Context& context, Signature signature,
                    const std::optional<KernelVerdict>& verdict, const c10::OperatorHandle& op,
                    c10::ArrayRef<c10::IValue> arguments);

c10::DimVector memory_order_of(const at::Tensor& tensor);
/// `tensor`, or a copy of it whose dimensions lie in memory in that order.
at::Tensor in_memory_order(const at::Tensor& tensor, const c10::DimVector& order);

/// The same values at every call, with mean 0 and variance 1. No generator of the program's moves.
at::Tensor fixed_noise(c10::IntArrayRef sizes, c10::Device device);

}  // namespace mezzo::detail::autocast
