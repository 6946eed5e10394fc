#include "training/step_ledger.h"

#include <c10/util/StringUtil.h>

#include <algorithm>

#include "mezzo/error.h"
#include "support/model_registry.h"
#include "support/settings.h"

namespace mezzo::detail {

std::string describe_parameter(const at::Tensor& parameter, size_t index) {
  if (!parameter.defined()) return c10::str("parameter ", index);
  const std::string name = model_registry().name_of(parameter);
  if (!name.empty()) return "'" + name + "'";
  return c10::str("parameter ", index, " (shape ", parameter.sizes(),
                  ", in no model given to mezzo::attach)");
}

const char* StepLedger::advice() const {
  if (policy_ && policy_->is_fixed()) {
    return "Lower fp16.loss_scale, set it to 0 for a dynamic scale, or set MEZZO_PRECISION=bf16, "
           "which has the range of fp32.";
  }
  if (policy_) {
    return "Check the inputs for very large or non-finite values, or set MEZZO_PRECISION=bf16, "
           "which has the range of fp32.";
  }
  if (settings().is_fp32()) return "This run is in fp32, so check the data and the learning rate.";
  return "bf16 has the range of fp32, so check the data and the learning rate; "
         "MEZZO_PRECISION=fp32 runs the original.";
}

void StepLedger::resume(int64_t steps) {
  pending_.clear();
  skips_in_a_row_ = {};
  steps_ = steps;
}

void StepLedger::add(std::shared_ptr<StepOutcome> outcome,
                     const std::vector<at::Tensor>& parameters) {
  pending_.push_back({++steps_, std::move(outcome),
                      std::vector<WeakTensor>(parameters.begin(), parameters.end())});
}

void StepLedger::add_failed_check(const std::vector<at::Tensor>& leaves,
                                  const std::string& culprit) {
  ++skipped_steps_;
  int streak = 0;
  for (const at::Tensor& leaf : leaves) streak = std::max(streak, ++failed_checks_in_a_row_[leaf]);
  if (streak < kMostUnscaledSkips) return;

  throw Error(c10::str("the gradient of ", culprit, " is not finite",
                       policy_ ? " at any loss scale" : "", ", and the last ", streak,
                       " backward passes all gave zeros instead.\n", advice()));
}

void StepLedger::add_passed_check(const std::vector<at::Tensor>& leaves) {
  for (const at::Tensor& leaf : leaves) failed_checks_in_a_row_.erase(leaf);
}

void StepLedger::collect(bool wait) {
  while (!pending_.empty() && (wait || pending_.front().outcome->has_arrived())) {
    const Step step = std::move(pending_.front());
    pending_.pop_front();
    take_in(step);
  }
}

void StepLedger::take_in(const Step& step) {
  const kernels::GradientSummary summary = step.outcome->wait();
  const bool skipped = summary.culprit >= 0;
  int streak = 0;
  if (const at::Tensor first = step.parameters.front().lock(); first.defined()) {
    int& count = skips_in_a_row_[first];
    streak = count = skipped ? count + 1 : 0;
  }
  if (!skipped) return;
  ++skipped_steps_;

  const auto culprit = [&] {
    return c10::str("step ", step.number, ": the gradient of ",
                    describe_parameter(step.parameters[summary.culprit].lock(), summary.culprit));
  };
  if (summary.at_floor != 0) {
    throw Error(c10::str(culprit(), " overflows at the lowest loss scale (", policy_->min_scale,
                         ").\n", advice()));
  }
  if ((!policy_ || policy_->is_fixed()) && streak >= kMostUnscaledSkips) {
    throw Error(c10::str(culprit(), " is not finite, and the last ", streak,
                         " steps were all skipped.\n", advice()));
  }
}

}  // namespace mezzo::detail
