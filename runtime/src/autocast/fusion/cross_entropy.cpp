#include "autocast/fusion/cross_entropy.h"

#include <ATen/core/Reduction.h>
#include <ATen/ops/_assert_async.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <optional>

#include "autocast/context.h"
#include "autocast/fusion/fused_backward.h"
#include "autocast/fusion/fusions.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/log_softmax.h"
#include "autocast/fusion/loss_gradient.h"
#include "autocast/fusion/operands.h"
#include "autocast/fusion/product.h"
#include "autocast/fusion/type_changes.h"
#include "env/backends.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::autocast {
namespace {

/// What the loss's input holds.
enum class LossInput { logits, log_probabilities };

struct LossCall {
  Targets targets;
  int64_t reduction = at::Reduction::Mean;
};

struct MeasuredRows {
  at::Tensor losses, weights, scales;
};

class CrossEntropyBackward final : public FusedBackward {
 public:
  enum Saved { kLogits, kScales, kDivisor };

  CrossEntropyBackward(LossCall call, LossInput input) : call_(std::move(call)), input_(input) {}
  std::string name() const override { return "mezzo::CrossEntropyBackward"; }

 private:
  variable_list gradients(const at::Tensor& of_result, const variable_list& saved) override {
    const at::Tensor& logits = saved[kLogits];
    const at::Tensor factor = saved[kDivisor].defined() ? of_result / saved[kDivisor] : of_result;
    const auto gradient = std::make_shared<LossGradient>(
        values_of_snapshot(logits), call_.targets, saved[kScales],
        factor.expand({logits.size(0)}).clone(c10::MemoryFormat::Contiguous));
    if (input_ == LossInput::log_probabilities) return {picked(gradient, factor.options())};
    return {make_lazy(gradient, logits.options(), logits.sizes())};
  }

  variable_list gradients_with_graph(const at::Tensor& of_result,
                                     const variable_list& saved) override {
    const Targets& targets = call_.targets;
    const auto loss_of = [&](const variable_list& inputs) {
      const at::Tensor input = inputs[0].to(c10::kFloat);
      if (input_ == LossInput::log_probabilities) {
        return at::nll_loss(input, targets.classes, targets.class_weights, call_.reduction,
                            targets.ignore_index);
      }
      return at::cross_entropy_loss(input, targets.classes, targets.class_weights, call_.reduction,
                                    targets.ignore_index, targets.smoothing);
    };
    // The gradient of nll_loss does not depend on its input's values, so the logits serve as well.
    return differentiate(loss_of, {saved[kLogits]}, of_result);
  }

  LossCall call_;
  LossInput input_;
};

/// Whether every target is a valid class. On the CPU a bad one is left for LibTorch to report. A
/// GPU asserts asynchronously, to avoid a wait.
bool admits_classes(const at::Tensor& classes, int64_t count, int64_t ignored) {
  if (!classes.is_cpu()) {
    at::_assert_async(((classes.ge(0) & classes.lt(count)) | classes.eq(ignored)).all(),
                      "a target of cross_entropy is out of range");
    return true;
  }
  const auto* first = classes.const_data_ptr<int64_t>();
  return std::all_of(first, first + classes.numel(), [&](int64_t target) {
    return (target >= 0 && target < count) || target == ignored;
  });
}

/// Parses the arguments of cross_entropy_loss or nll_loss, which start alike. The input has its
/// classes in dimension 1. Empty if the call cannot be fused.
std::optional<LossCall> read_loss_call(Context& context, const OpArguments& arguments,
                                       double smoothing) {
  const at::Tensor& input = arguments[0].toTensor();
  const at::Tensor& classes = arguments[1].toTensor();
  const at::Tensor weights = tensor_in(arguments[2]);
  const bool is_fraction = smoothing >= 0 && smoothing <= 1;
  if (!context.fusions().apply(Fusion::loss, input.numel()) || !can_fuse(input) ||
      input.dim() < 2 || input.stride(1) != 1 || !is_fraction) {
    return std::nullopt;
  }
  c10::DimVector expected(input.sizes());
  expected.erase(expected.begin() + 1);
  const bool has_plain_classes = classes.scalar_type() == c10::kLong &&
                                 classes.layout() == c10::kStrided && !classes.is_nested() &&
                                 classes.device() == input.device() && classes.sizes() == expected;
  const bool has_plain_weights =
      !weights.defined() || (can_fuse(weights, input.device()) && !weights.requires_grad() &&
                             weights.scalar_type() == c10::kFloat && weights.dim() == 1 &&
                             weights.size(0) == input.size(1));
  if (!has_plain_classes || !has_plain_weights) return std::nullopt;

  const compat::PlainOps plain;
  LossCall call{{classes.clone(c10::MemoryFormat::Contiguous).flatten(),
                 {},
                 {},
                 arguments[4].toInt(),
                 smoothing},
                arguments[3].toInt()};
  if (weights.defined()) {
    call.targets.class_weights = weights.clone(c10::MemoryFormat::Contiguous);
    call.targets.weight_sum = weights.sum();
  }
  if (!admits_classes(call.targets.classes, input.size(1), call.targets.ignore_index)) return {};
  return call;
}

MeasuredRows measure_rows(Context& context, const at::Tensor& logits, const Targets& targets) {
  const int64_t rows = logits.size(0), columns = logits.size(1);
  const at::TensorOptions options = logits.options().dtype(c10::kFloat);
  static_assert(sizeof(kernels::SoftmaxScale) == 2 * sizeof(float));
  MeasuredRows measured{at::empty({rows}, options), at::empty({rows}, options),
                        at::empty({rows, 2}, options)};
  const int64_t step =
      is_unstored(logits) ? context.fusions().lines_in_chunk(columns, logits.device()) : rows;
  for (int64_t first = 0; first < rows; first += step) {
    const at::Tensor part = part_of(logits, 0, first, std::min(step, rows - first));
    const kernels::Rows input = rows_of(part);
    const kernels::RowLosses out{
        measured.losses.mutable_data_ptr<float>() + first,
        measured.weights.mutable_data_ptr<float>() + first,
        static_cast<kernels::SoftmaxScale*>(measured.scales.mutable_data_ptr()) + first};
    const env::KernelEvent event("mezzo::kernel::cross_entropy",
                                 static_cast<int64_t>(part.nbytes()));
    env::Kernels(logits.device())->cross_entropy(input, targets.labels(columns, first), out);
  }
  return measured;
}

/// `matrix` is the loss's input, and `snapshot` holds the logits behind it.
at::Tensor loss_of(Context& context, const at::Tensor& matrix, const at::Tensor& snapshot,
                   LossInput input, const LossCall& call, c10::IntArrayRef unreduced_sizes) {
  at::Tensor loss, divisor;
  MeasuredRows measured;
  {
    const compat::PlainOps plain;
    measured = measure_rows(context, values_of_snapshot(snapshot), call.targets);
    loss = call.reduction == at::Reduction::None ? measured.losses : measured.losses.sum();
    if (call.reduction == at::Reduction::Mean) loss.div_(divisor = measured.weights.sum());
  }
  if (is_recorded({matrix})) {
    record<CrossEntropyBackward>(loss, {matrix}, call, input)
        .save({snapshot, measured.scales, divisor});
  }
  const bool has_its_shape = call.reduction != at::Reduction::None || unreduced_sizes.size() == 1;
  return has_its_shape ? loss : loss.view(unreduced_sizes);
}

at::Tensor with_classes_last(const at::Tensor& input) {
  return input.dim() == 2 ? input : input.movedim(1, -1).reshape({-1, input.size(1)});
}

}  // namespace

at::Tensor fused_cross_entropy(Context& context, const OpArguments& arguments) {
  if (!holds_16_bit_values(arguments[0].toTensor())) return {};
  const std::optional<LossCall> call = read_loss_call(context, arguments, arguments[5].toDouble());
  if (!call) return {};
  const at::Tensor matrix = with_classes_last(arguments[0].toTensor());
  if (!holds_16_bit_values(matrix)) return {};
  return loss_of(context, matrix, snapshot_of(matrix), LossInput::logits, *call,
                 arguments[1].toTensor().sizes());
}

at::Tensor fused_nll_loss(Context& context, const OpArguments& arguments) {
  if (!expression_of<LogSoftmax>(arguments[0].toTensor())) return {};
  const std::optional<LossCall> call = read_loss_call(context, arguments, /*smoothing=*/0);
  if (!call) return {};
  const at::Tensor matrix = with_classes_last(arguments[0].toTensor());
  const std::shared_ptr<LogSoftmax> softmax = matrix_expression_of<LogSoftmax>(matrix);
  if (!softmax) return {};
  return loss_of(context, matrix, softmax->logits(), LossInput::log_probabilities, *call,
                 arguments[1].toTensor().sizes());
}

}  // namespace mezzo::detail::autocast
