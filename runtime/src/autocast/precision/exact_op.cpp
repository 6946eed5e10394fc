#include "autocast/precision/exact_op.h"

#include <ATen/core/Reduction.h>

#include <algorithm>

#include "autocast/casts.h"
#include "autocast/context.h"
#include "autocast/op_arguments.h"
#include "autocast/op_rules.h"
#include "autocast/widening.h"
#include "env/backends.h"
#include "mezzo/autocast.h"
#include "torch_compat/per_op.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::autocast {
namespace {

bool is_among(const std::vector<size_t>& positions, size_t position) {
  return std::find(positions.begin(), positions.end(), position) != positions.end();
}

bool can_be_repeated(const c10::OperatorHandle& op, const std::vector<at::Tensor>& tensors) {
  // A program's own op may do anything.
  if (op.schema().name().rfind("aten::", 0) != 0) return false;
  if (op.hasTag(at::Tag::nondeterministic_seeded) && !traits_of(op).dropout) return false;
  return std::none_of(tensors.begin(), tensors.end(), [](const at::Tensor& tensor) {
    if (!tensor.defined()) return false;
    // A byte tensor is the workspace that a 16-bit forward pass left for its own backward pass.
    if (tensor.scalar_type() == c10::kByte) return true;
    return env::is_16_bit(tensor.scalar_type()) && tensor.numel() > 0 && !can_have_shadow(tensor) &&
           !compat::is_proxy(tensor);
  });
}

bool op_reads_values(const c10::OperatorHandle& op) {
  const std::string& name = traits_of(op).name;
  const bool only_asks = traits_of(op).rule == Rule::untouched && name != "_to_copy" &&
                         name != "argmax" && name != "argmin";
  const bool reads_only_shape = name.rfind("new_", 0) == 0 ||
                                name.find("_like") != std::string::npos ||
                                name.find("empty") != std::string::npos;
  return !only_asks && !traits_of(op).only_reshapes && !reads_only_shape;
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

bool reads_values(const c10::OperatorHandle& op) { return compat::remembered<op_reads_values>(op); }

bool is_new_result(const OpTraits& traits, const at::Tensor& result,
                   const std::vector<at::Tensor>& inputs) {
  if (!can_have_shadow(result)) return false;
  return !traits.written.empty() ||
         std::none_of(inputs.begin(), inputs.end(), [&](const at::Tensor& input) {
           return input.defined() && input.layout() == c10::kStrided &&
                  compat::shares_storage(input, result);
         });
}

ExactOp::ExactOp(Context& context, const c10::OperatorHandle& op,
                 c10::ArrayRef<c10::IValue> arguments, Shadows& shadows)
    : context_(context),
      op_(op),
      traits_(traits_of(op)),
      shadows_(shadows),
      given_(arguments.vec()),
      can_repeat_(can_be_repeated(op, tensors_among(arguments))) {
  // An op that writes may also read its destination through another argument.
  if (can_repeat_ && !traits_.written.empty()) {
    exact_ = widened(/*takes_shadows=*/true, /*copies=*/true);
  }
}

std::vector<c10::IValue> ExactOp::widened(bool takes_shadows, bool copies) const {
  std::vector<c10::IValue> values = given_;
  OpArguments arguments(values.data(), values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const bool is_written = is_among(traits_.written, i) || is_among(traits_.statistics, i);
    arguments.cast(
        i, [&](const at::Tensor& tensor) { return tensor.is_floating_point() || is_written; },
        [&](const at::Tensor& tensor) {
          at::Tensor source = takes_shadows ? shadows_.exact(tensor) : at::Tensor();
          if (!source.defined()) source = peek(tensor);
          if (!source.defined()) source = tensor;
          if (env::is_16_bit(source.scalar_type())) return to_fp32(context_, source);
          return is_written || copies ? source.clone() : source;
        });
  }
  if (traits_.dtype && values[*traits_.dtype].isInt()) {
    values[*traits_.dtype] = upcast(values[*traits_.dtype].toScalarType());
  }
  return values;
}

const std::vector<c10::IValue>& ExactOp::exact_arguments() {
  if (exact_.empty()) exact_ = widened(/*takes_shadows=*/true, /*copies=*/false);
  return exact_;
}

std::vector<at::Tensor> ExactOp::call(const std::vector<c10::IValue>& arguments) const {
  torch::jit::Stack stack = arguments;
  try {
    op_.callBoxed(&stack);
  } catch (const c10::Error&) {
    return {};  // Such as a kernel that takes only 16 bits, or no memory for this.
  }
  return results_of(traits_, arguments, stack);
}

// The mask is recovered from the result, where the dropped elements are zero.
std::vector<at::Tensor> ExactOp::run_dropout(const at::Tensor& result) {
  const double kept = 1 - given_[*traits_.dropout].toDouble();
  if (kept <= 0 || traits_.name.find("alpha") != std::string::npos) return {};
  return {exact_arguments().front().toTensor().div(kept).masked_fill_(result.eq(0), 0)};
}

// The dropout mask inside such an op cannot be recovered, so the error is measured with no dropout.
std::vector<at::Tensor> ExactOp::run_without_dropout(const std::vector<at::Tensor>& results) {
  std::vector<c10::IValue> exact = exact_arguments(), actual = given_;
  exact[*traits_.dropout] = actual[*traits_.dropout] = 0.0;
  OpArguments arguments(actual.data(), actual.size());
  const bool ran_low = env::is_16_bit(results.front().scalar_type());
  cast_arguments(context_, traits_, ran_low ? RegionMode::lowered : RegionMode::fp32, arguments);
  std::vector<at::Tensor> shadows = call(exact);
  const std::vector<at::Tensor> rounded = call(actual);
  if (shadows.size() != results.size() || rounded.size() != results.size()) return {};
  for (size_t i = 0; i < results.size(); ++i) shadows[i].sub_(rounded[i]).add_(results[i]);
  return shadows;
}

std::vector<at::Tensor> ExactOp::run(const std::vector<at::Tensor>& results) {
  if (!can_repeat_ || results.empty()) return {};
  const bool drops = traits_.dropout && given_[*traits_.dropout].toDouble() > 0 &&
                     (!traits_.train || given_[*traits_.train].toOptional<bool>().value_or(true));
  if (!drops) return call(exact_arguments());
  if (traits_.rule == Rule::lower) return run_without_dropout(results);
  return traits_.name.find("dropout") != std::string::npos ? run_dropout(results.front())
                                                           : std::vector<at::Tensor>();
}

bool ExactOp::succeeds() {
  return can_repeat_ && !traits_.dropout && !call(exact_arguments()).empty();
}

std::pair<at::Tensor, at::Tensor> ExactOp::terms_of_loss() {
  if (!can_repeat_ || !traits_.reduction || !traits_.written.empty()) return {};
  std::vector<c10::IValue> exact = exact_arguments();
  std::vector<c10::IValue> actual = widened(/*takes_shadows=*/false, /*copies=*/false);
  exact[*traits_.reduction] = actual[*traits_.reduction] = int64_t{at::Reduction::None};
  const std::vector<at::Tensor> of_actual = call(actual), of_exact = call(exact);
  if (of_actual.empty() || of_exact.empty()) return {};
  return {of_actual.front().contiguous(), of_exact.front().contiguous()};
}

}  // namespace mezzo::detail::autocast
