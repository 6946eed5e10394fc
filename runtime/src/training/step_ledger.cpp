#include "training/step_ledger.h"

#include <c10/util/StringUtil.h>

#include <algorithm>

#include "mezzo/error.h"
#include "support/model_registry.h"

namespace mezzo::detail {
namespace {

constexpr const char* kScaledAdvice =
    "Check the inputs for very large or non-finite values, or set MEZZO_PRECISION=bf16, which has "
    "the range of fp32.";
constexpr const char* kUnscaledAdvice =
    "bf16 has the range of fp32, so check the data and the learning rate; MEZZO_PRECISION=fp32 "
    "runs the original.";

}  // namespace

std::string describe_parameter(const at::Tensor& parameter, size_t index) {
  if (!parameter.defined()) return c10::str("parameter ", index);
  const std::string name = model_registry().name_of(parameter);
  if (!name.empty()) return "'" + name + "'";
  return c10::str("parameter ", index, " (shape ", parameter.sizes(),
                  ", in no model given to mezzo::attach)");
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
  const bool scales = min_scale_ != 0;
  throw Error(c10::str("the gradient of ", culprit, " is not finite",
                       scales ? " at any loss scale" : "", ", and the last ", streak,
                       " backward passes all gave zeros instead.\n",
                       scales ? kScaledAdvice : kUnscaledAdvice));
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
    throw Error(c10::str(culprit(), " overflows at the lowest loss scale (", min_scale_, ").\n",
                         kScaledAdvice));
  }
  if (min_scale_ == 0 && streak >= kMostUnscaledSkips) {
    throw Error(c10::str(culprit(), " is not finite, and the last ", streak,
                         " steps were all skipped.\n", kUnscaledAdvice));
  }
}

}  // namespace mezzo::detail
