#include "autocast/cpu_attention.h"

#include <ATen/ExpandUtils.h>

#include <cmath>

#include "autocast/context.h"
#include "autocast/fusion/operands.h"
#include "env/backends.h"
#include "env/threads.h"
#include "mezzo/kernels/attention_cpu.h"
#include "torch_compat/op_differences.h"

namespace mezzo::detail::autocast {
namespace {

namespace attention = kernels::attention;

/// The kernel has a query in each lane of a vector, so it would waste most on decoding.
constexpr int64_t kFewestQueries = 8;

template <class Element>
attention::Strided<Element> strided(const at::Tensor& tensor) {
  return {static_cast<Element*>(tensor.data_ptr()), tensor.stride(0), tensor.stride(1),
          tensor.stride(2)};
}

/// Both ops have the queries, keys and values in a row, and end with the same four options.
std::optional<attention::Problem> problem_in(Context& context, c10::ArrayRef<c10::IValue> inputs,
                                             c10::ArrayRef<c10::IValue> options) {
  const at::Tensor &query = inputs[0].toTensor(), &key = inputs[1].toTensor(),
                   &value = inputs[2].toTensor();
  const auto suits = [](const at::Tensor& each) {
    return each.scalar_type() == c10::kBFloat16 && each.dim() == 4 && each.numel() > 0 &&
           each.stride(3) == 1;
  };
  if (!kernels::has_fast_attention() || !context.fusions().is_on(Fusion::attention) ||
      !suits(query) || !suits(key) || !suits(value) || key.sizes() != value.sizes() ||
      key.size(0) != query.size(0) || query.size(1) % key.size(1) != 0 ||
      query.size(2) < kFewestQueries || key.size(3) != query.size(3) ||
      query.size(3) > attention::kLargestHeadSize || options[0].toDouble() != 0) {
    return std::nullopt;
  }
  const double scale = options[3].isNone() ? 1 / std::sqrt(query.size(3)) : options[3].toDouble();
  attention::Problem problem{query.size(0),
                             query.size(1),
                             key.size(1),
                             query.size(2),
                             key.size(2),
                             query.size(3),
                             static_cast<float>(scale),
                             options[1].toBool(),
                             strided<const void>(query),
                             strided<const void>(key),
                             strided<const void>(value),
                             {}};
  const at::Tensor given = tensor_in(options[2]);
  if (!given.defined()) return problem;
  const std::array<int64_t, 4> sizes{problem.batch, problem.heads, problem.queries, problem.keys};
  if ((given.scalar_type() != c10::kFloat && given.scalar_type() != c10::kBFloat16) ||
      !at::is_expandable_to(given.sizes(), sizes)) {
    return std::nullopt;
  }
  if (!compat::kAttentionZeroesHiddenRows && given.amax(-1).isneginf().any().item<bool>())
    return std::nullopt;
  const at::Tensor mask = given.expand(sizes);
  problem.mask = {mask.const_data_ptr(), env::kernel_type(mask.scalar_type()),
                  mask.stride(0),        mask.stride(1),
                  mask.stride(2),        mask.stride(3)};
  return problem;
}

int64_t bytes_of(c10::ArrayRef<c10::IValue> tensors) {
  int64_t bytes = 0;
  for (const c10::IValue& each : tensors) bytes += static_cast<int64_t>(each.toTensor().nbytes());
  return bytes;
}

/// New memory in which the heads of one position are neighbours.
at::Tensor empty_by_position(c10::IntArrayRef sizes, const at::TensorOptions& options) {
  c10::DimVector swapped(sizes);
  std::swap(swapped[1], swapped[2]);
  return at::empty(swapped, options).transpose(1, 2);
}

}  // namespace

bool run_own_attention(Context& context, const c10::OperatorHandle& op, torch::jit::Stack& stack) {
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  const std::optional<attention::Problem> problem =
      problem_in(context, arguments, torch::jit::last(stack, 4));
  if (!problem) return false;
  const at::Tensor& query = arguments[0].toTensor();
  at::Tensor output = at::empty_like(query);
  if (output.stride(3) != 1) output = at::empty(query.sizes(), query.options());
  at::Tensor logsumexp =
      empty_by_position(query.sizes().slice(0, 3), query.options().dtype(c10::kFloat));
  const env::KernelEvent event("mezzo::kernel::attention",
                               bytes_of(arguments.slice(0, 3)) + bytes_of({output, logsumexp}));
  attention::forward_on_cpu(*problem, strided<void>(output), strided<float>(logsumexp),
                            env::share_between_threads);
  torch::jit::drop(stack, arguments.size());
  torch::jit::push(stack, std::move(output), std::move(logsumexp));
  return true;
}

bool run_own_attention_backward(Context& context, const c10::OperatorHandle& op,
                                torch::jit::Stack& stack) {
  const auto arguments = torch::jit::last(stack, op.schema().arguments().size());
  const std::optional<attention::Problem> problem =
      problem_in(context, arguments.slice(1), torch::jit::last(stack, 4));
  if (!problem) return false;
  const auto with_whole_rows = [](const at::Tensor& each) {
    return each.stride(3) == 1 ? each : each.contiguous();
  };
  const at::Tensor of_output = with_whole_rows(arguments[0].toTensor()),
                   output = with_whole_rows(arguments[4].toTensor());
  std::array<at::Tensor, 3> gradients;
  for (size_t i = 0; i < gradients.size(); ++i)
    gradients[i] = empty_by_position(arguments[i + 1].toTensor().sizes(), output.options());
  const env::KernelEvent event("mezzo::kernel::attention",
                               bytes_of(arguments.slice(0, 6)) + bytes_of(arguments.slice(1, 3)));
  attention::backward_on_cpu(
      *problem, strided<const void>(of_output), strided<const void>(output),
      strided<const float>(arguments[5].toTensor()),
      {strided<void>(gradients[0]), strided<void>(gradients[1]), strided<void>(gradients[2])},
      env::share_between_threads);
  torch::jit::drop(stack, arguments.size());
  for (at::Tensor& gradient : gradients) stack.emplace_back(std::move(gradient));
  return true;
}

}  // namespace mezzo::detail::autocast
