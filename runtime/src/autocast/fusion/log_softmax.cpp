#include "autocast/fusion/log_softmax.h"

#include <ATen/ops/_log_softmax_backward_data.h>

#include "autocast/context.h"
#include "autocast/fusion/fused_backward.h"
#include "autocast/fusion/fusions.h"
#include "autocast/fusion/lazy_tensor.h"
#include "autocast/fusion/operands.h"
#include "autocast/fusion/type_changes.h"

namespace mezzo::detail::autocast {
namespace {

struct Picked final : Expression {
  explicit Picked(std::shared_ptr<LossGradient> gradient) : of_logits(std::move(gradient)) {}

  int64_t rows() const { return of_logits->rows(); }
  int64_t columns() const { return of_logits->columns(); }
  at::Tensor compute(c10::ScalarType type) const override {
    return of_logits->of_log_probabilities().to(type);
  }

  std::shared_ptr<LossGradient> of_logits;
};

class LogSoftmaxBackward final : public FusedBackward {
 public:
  std::string name() const override { return "mezzo::LogSoftmaxBackward"; }

 private:
  variable_list gradients(const at::Tensor& of_result, const variable_list& saved) override {
    const at::Tensor& logits = saved.front();
    const std::shared_ptr<Picked> loss = matrix_expression_of<Picked>(of_result);
    if (loss && loss->of_logits->reads(values_of_snapshot(logits))) {
      return {make_lazy(loss->of_logits, logits.options(), logits.sizes())};
    }
    return {at::_log_softmax_backward_data(of_result.reshape(logits.sizes()),
                                           LogSoftmax(logits).compute(c10::kFloat), 1,
                                           c10::kFloat)};
  }

  variable_list gradients_with_graph(const at::Tensor& of_result,
                                     const variable_list& saved) override {
    return differentiate(
        [](const variable_list& inputs) { return inputs[0].log_softmax(1, c10::kFloat); }, saved,
        of_result.reshape(saved.front().sizes()));
  }
};

}  // namespace

at::Tensor LogSoftmax::compute(c10::ScalarType type) const {
  return values_of_snapshot(logits_).log_softmax(1, c10::kFloat).to(type);
}

at::Tensor fused_log_softmax(Context& context, const OpArguments& arguments) {
  const at::Tensor& logits = arguments[0].toTensor();
  const bool keeps_type = arguments[2].isNone() || arguments[2].toScalarType() == c10::kFloat;
  if (!context.fusions().apply(Fusion::loss, logits.numel()) || !can_fuse(logits) ||
      logits.dim() < 2 ||
      (arguments[1].toInt() != -1 && arguments[1].toInt() != logits.dim() - 1) || !keeps_type ||
      !logits.is_contiguous() || !holds_16_bit_values(logits) || !is_recorded({logits})) {
    return {};
  }
  const at::Tensor matrix = logits.view({-1, logits.size(-1)});
  const at::Tensor snapshot = snapshot_of(matrix);
  at::Tensor result = make_lazy(std::make_shared<LogSoftmax>(snapshot),
                                logits.options().dtype(c10::kFloat), logits.sizes());
  record<LogSoftmaxBackward>(result, {matrix}).save({snapshot});
  return result;
}

at::Tensor picked(const std::shared_ptr<LossGradient>& of_logits,
                  const at::TensorOptions& options) {
  return make_lazy(std::make_shared<Picked>(of_logits), options,
                   {of_logits->rows(), of_logits->columns()});
}

}  // namespace mezzo::detail::autocast
