#include "audit/exact_op.h"

#include <ATen/Context.h>

#include <algorithm>

#include "mezzo/autocast.h"
#include "region/op_arguments.h"
#include "support/backends.h"
#include "support/generators.h"

namespace mezzo::detail::audit {
namespace {

bool is_among(const std::vector<size_t>& positions, size_t position) {
  return std::find(positions.begin(), positions.end(), position) != positions.end();
}

bool can_be_repeated(const c10::OperatorHandle& op, const std::vector<at::Tensor>& tensors) {
  // A program's own op may do anything.
  if (op.schema().name().rfind("aten::", 0) != 0) return false;
  // Dropout draws the same mask for any type. A distribution's values depend on it.
  const Rule rule = traits_of(op).rule;
  if (op.hasTag(at::Tag::nondeterministic_seeded) && rule != Rule::lower && rule != Rule::follow) {
    return false;
  }
  return std::none_of(tensors.begin(), tensors.end(), [](const at::Tensor& tensor) {
    // Bytes are the workspace that a 16-bit forward pass left for its own backward pass.
    if (tensor.scalar_type() == c10::kByte) return true;
    return is_16_bit(tensor.scalar_type()) && tensor.numel() > 0 && !can_have_shadow(tensor);
  });
}

}  // namespace

std::vector<at::Tensor> tensors_among(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values) {
    if (value.isTensor()) tensors.push_back(value.toTensor());
    if (!value.isTensorList()) continue;
    for (const c10::IValue& element : value.toListRef()) tensors.push_back(element.toTensor());
  }
  return tensors;
}

std::vector<at::Tensor> results_of(const OpTraits& traits, c10::ArrayRef<c10::IValue> arguments,
                                   c10::ArrayRef<c10::IValue> returned) {
  std::vector<c10::IValue> written;
  written.reserve(traits.written.size());
  for (const size_t i : traits.written) written.push_back(arguments[i]);
  return tensors_among(written.empty() ? returned : written);
}

ExactOp::ExactOp(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments,
                 Shadows& shadows)
    : op_(op), traits_(traits_of(op)), shadows_(shadows), arguments_(arguments.vec()) {
  std::vector<at::Tensor> tensors = tensors_among(arguments);
  const auto is_absent = [](const at::Tensor& tensor) { return !tensor.defined(); };
  tensors.erase(std::remove_if(tensors.begin(), tensors.end(), is_absent), tensors.end());
  can_repeat_ = !tensors.empty() && can_be_repeated(op, tensors);
  if (!can_repeat_) return;
  // An op that writes may also read its destination through another argument.
  for (size_t i = 0; i < arguments_.size() && !traits_.written.empty(); ++i)
    widen(i, /*copies=*/true);
  if (op.hasTag(at::Tag::nondeterministic_seeded)) {
    generator_ = at::globalContext().defaultGenerator(tensors.front().device());
    state_before_ = exchange_state(generator_);
  }
}

void ExactOp::widen(size_t index, bool copies) {
  OpArguments(arguments_.data(), arguments_.size())
      .cast(
          index,
          [&](const at::Tensor& tensor) {
            return can_have_shadow(tensor) || is_16_bit(tensor.scalar_type()) ||
                   is_among(traits_.written, index);
          },
          [&](const at::Tensor& tensor) {
            const at::Tensor shadow = shadows_.find(tensor).exact;
            return (shadow.defined() ? shadow : tensor)
                .to(upcast(tensor.scalar_type()), /*non_blocking=*/false, copies);
          });
}

std::vector<at::Tensor> ExactOp::call() {
  torch::jit::Stack stack = arguments_;
  try {
    op_.callBoxed(&stack);
  } catch (const c10::Error&) {
    return {};  // Such as a kernel that takes only 16 bits.
  }
  return results_of(traits_, arguments_, stack);
}

std::vector<at::Tensor> ExactOp::call_with_same_draws() {
  const at::Tensor after = exchange_state(generator_);
  if (after.equal(state_before_)) return call();
  // On a GPU, which element gets which number depends on the type.
  if (!generator_.device().is_cpu()) return {};
  exchange_state(generator_, state_before_);
  std::vector<at::Tensor> results = call();
  if (!exchange_state(generator_, after).equal(after)) results.clear();
  return results;
}

std::vector<at::Tensor> ExactOp::run() {
  if (!can_repeat_) return {};
  for (size_t i = 0; i < arguments_.size() && traits_.written.empty(); ++i) {
    widen(i, /*copies=*/is_among(traits_.statistics, i));
  }
  if (traits_.dtype && arguments_[*traits_.dtype].isInt()) {
    arguments_[*traits_.dtype] = upcast(arguments_[*traits_.dtype].toScalarType());
  }
  return generator_.defined() ? call_with_same_draws() : call();
}

}  // namespace mezzo::detail::audit
