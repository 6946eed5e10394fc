#include "autocast/precision/kernel_verdicts.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/randn.h>
#include <c10/util/accumulate.h>
#include <c10/util/hash.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "autocast/context.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::autocast {
namespace {

void mix(Signature& signature, int64_t value) {
  signature = c10::twang_mix64(signature ^ static_cast<uint64_t>(value)) + 1;
}

void mix_tensor(Signature& signature, const at::Tensor& tensor) {
  if (!tensor.defined() || tensor.layout() != c10::kStrided || tensor.is_nested()) return;
  mix(signature, static_cast<int64_t>(tensor.scalar_type()) * 256 +
                     static_cast<int64_t>(tensor.device().type()));
  for (int64_t i = 0; i < tensor.dim(); ++i) {
    const int64_t size = tensor.size(i);
    mix(signature, size <= 64 ? size : 64 + int64_t{8} * std::ilogb(size) + size % 8);
    const int64_t stride = tensor.stride(i);
    const auto is_inner = [&](int64_t other) { return other < stride; };
    mix(signature, 4 * std::count_if(tensor.strides().begin(), tensor.strides().end(), is_inner) +
                       std::min<int64_t>(stride, 2));
  }
  mix(signature, (tensor.is_non_overlapping_and_dense() ? 8 : 0) + tensor.storage_offset() % 8);
}

void mix_value(Signature& signature, const c10::IValue& value) {
  if (value.isTensor()) {
    mix_tensor(signature, value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& element : value.toListRef()) mix_value(signature, element);
  } else if (value.isInt()) {
    mix(signature, value.toInt());
  } else if (value.isBool() || value.isDouble()) {
    mix(signature, (value.isBool() ? value.toBool() : value.toDouble() != 0) ? 1 : 0);
  }
  mix(signature, -1);
}

}  // namespace

Signature signature_of(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments) {
  Signature signature = std::hash<c10::OperatorHandle>()(op);
  for (const c10::IValue& argument : arguments) mix_value(signature, argument);
  return signature;
}

std::optional<KernelVerdict> verdict_on(Context& context, Signature signature) {
  const std::lock_guard lock(context.kernel_verdicts.mutex);
  const auto found = context.kernel_verdicts.reached.find(signature);
  return found != context.kernel_verdicts.reached.end() ? std::optional(found->second)
                                                        : std::nullopt;
}

void record_verdict(Context& context, Signature signature,
                    const std::optional<KernelVerdict>& verdict, const c10::OperatorHandle& op,
                    c10::ArrayRef<c10::IValue> arguments) {
  // A frozen branch may have a gradient of zeros for ever.
  constexpr int kMostTries = 32;
  const std::lock_guard lock(context.kernel_verdicts.mutex);
  if (!verdict && ++context.kernel_verdicts.tries[signature] < kMostTries) return;
  const bool is_new =
      context.kernel_verdicts.reached.emplace(signature, verdict.value_or(KernelVerdict())).second;
  if (!is_new || !verdict || verdict->is_right || !context.job.is_main_rank()) return;
  std::string shapes;
  for (const c10::IValue& argument : arguments) {
    if (!argument.isTensor() || !argument.toTensor().defined()) continue;
    shapes += c10::str(shapes.empty() ? "" : ", ", argument.toTensor().sizes());
  }
  std::fprintf(stderr,
               "mezzo: LibTorch's 16-bit %s is wrong for tensors like %s, so those get fp32\n",
               op.schema().name().c_str(), shapes.c_str());
}

c10::DimVector memory_order_of(const at::Tensor& tensor) {
  c10::DimVector order(tensor.dim());
  std::iota(order.begin(), order.end(), 0);
  if (tensor.is_contiguous()) return order;
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return tensor.stride(a) > tensor.stride(b); });
  return order;
}

at::Tensor in_memory_order(const at::Tensor& tensor, const c10::DimVector& order) {
  if (static_cast<int64_t>(order.size()) != tensor.dim()) return tensor;
  c10::DimVector strides(order.size());
  int64_t stride = 1;
  bool is_so = true;
  for (size_t i = order.size(); i-- > 0;) {
    is_so = is_so && (tensor.size(order[i]) == 1 || tensor.stride(order[i]) == stride);
    strides[order[i]] = stride;
    stride *= tensor.size(order[i]);
  }
  return is_so ? tensor : tensor.new_empty_strided(tensor.sizes(), strides).copy_(tensor);
}

at::Tensor fixed_noise(c10::IntArrayRef sizes, c10::Device device) {
  // A prime, so that no two rows are alike.
  constexpr int64_t kPeriod = 8191;
  const int64_t count = c10::multiply_integers(sizes);
  const at::Tensor period = at::randn({std::min(count, kPeriod)}, compat::new_cpu_generator(1),
                                      at::TensorOptions(c10::kFloat).device(c10::kCPU));
  return period.to(device).repeat({count / kPeriod + 1}).narrow(0, 0, count).view(sizes);
}

}  // namespace mezzo::detail::autocast
