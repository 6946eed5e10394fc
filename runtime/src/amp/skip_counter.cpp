#include "amp/skip_counter.h"

#include <c10/util/StringUtil.h>

#include <algorithm>

#include "amp/context.h"
#include "mezzo/error.h"
#include "params/model_registry.h"

namespace mezzo::detail::amp {

void SkipCounter::History::add(bool was_skipped) {
  (latest <<= 1).set(0, was_skipped);
  length = std::min(length + 1, latest.size());
  streak = was_skipped ? streak + 1 : 0;
}

std::string SkipCounter::History::failures(const char* things) const {
  if (streak >= kMostSkips) return c10::str("the last ", streak, ' ', things);
  return c10::str(latest.count(), " of the last ", length, ' ', things);
}

const char* SkipCounter::advice() const {
  if (policy_ && policy_->is_fixed()) {
    return "Lower fp16.loss_scale, set it to 0 for a dynamic scale, or set MEZZO_PRECISION=bf16, "
           "which has the range of fp32.";
  }
  if (policy_) {
    return "Check the inputs for very large or non-finite values, or set MEZZO_PRECISION=bf16, "
           "which has the range of fp32.";
  }
  if (context_.settings().is_fp32())
    return "This run is in fp32, so check the data and the learning rate.";
  return "bf16 has the range of fp32, so check the data and the learning rate; "
         "MEZZO_PRECISION=fp32 runs the original.";
}

void SkipCounter::resume(int64_t steps) {
  pending_.clear();
  skips_ = {};
  steps_ = steps;
}

void SkipCounter::add(std::shared_ptr<optim::StepOutcome> outcome,
                      const std::vector<at::Tensor>& parameters) {
  const int64_t decisions = context_.all_sites.decisions_made;
  pending_.push_back({++steps_, std::move(outcome),
                      std::vector<compat::WeakTensor>(parameters.begin(), parameters.end()),
                      std::exchange(decisions_seen_, decisions) != decisions});
}

void SkipCounter::add_failed_check(const std::vector<at::Tensor>& leaves,
                                   const std::string& first_non_finite) {
  ++skipped_steps_;
  const std::string cause = c10::str("the gradient of ", first_non_finite, " is not finite",
                                     policy_ ? " at any loss scale" : "");
  std::optional<History> hopeless;
  for (const at::Tensor& leaf : leaves) {
    History& history = failed_checks_[leaf];
    history.add(/*was_skipped=*/true);
    if (history.is_hopeless()) hopeless = history;
  }
  if (hopeless) {
    throw Error(c10::str(cause, ", and ", hopeless->failures("backward passes"),
                         hopeless->streak >= kMostSkips ? " all" : "", " gave zeros instead.\n",
                         advice()));
  }
  if (context_.job.is_main_rank())
    first_skip_warning_.print(cause + ", so a backward pass gave zeros instead.");
}

void SkipCounter::add_passed_check(const std::vector<at::Tensor>& leaves) {
  for (const at::Tensor& leaf : leaves) {
    if (History* history = failed_checks_.find(leaf)) history->add(/*was_skipped=*/false);
  }
}

void SkipCounter::collect(bool wait) {
  // A GPU's are taken after a fixed delay, and not as they arrive, so that what follows a skip
  // repeats.
  constexpr size_t kDelay = 8;
  const auto is_due = [&] {
    const optim::StepOutcome& first = *pending_.front().outcome;
    return wait || pending_.size() > kDelay || (first.is_on_host() && first.has_arrived());
  };
  while (!pending_.empty() && is_due()) {
    const Step step = std::move(pending_.front());
    pending_.pop_front();
    take_in(step);
  }
}

void SkipCounter::take_in(const Step& step) {
  const kernels::GradientSummary summary = step.outcome->wait();
  const bool skipped = summary.culprit >= 0;
  History history;
  if (const at::Tensor first = step.parameters.front().lock(); first.defined()) {
    skips_[first].add(skipped);
    history = skips_[first];
  }
  if (!skipped) return;
  ++skipped_steps_;

  const auto first_non_finite = [&] {
    return c10::str("step ", step.number, ": the gradient of ",
                    params::describe_parameter(context_, step.parameters[summary.culprit].lock(),
                                               summary.culprit));
  };
  if (summary.at_floor != 0 && !step.follows_decision) {
    throw Error(c10::str(first_non_finite(), " overflows at the lowest loss scale (",
                         policy_->min_scale, ").\n", advice()));
  }
  if (history.is_hopeless()) {
    throw Error(c10::str(first_non_finite(), " is not finite, and ", history.failures("steps"),
                         " were ", history.streak >= kMostSkips ? "all " : "", "skipped.\n",
                         advice()));
  }
  if (context_.job.is_main_rank() && !step.follows_decision) {
    first_skip_warning_.print(first_non_finite() +
                              " is not finite, so that step was skipped. "
                              "mezzo::skipped_steps() counts any later ones.");
  }
}

}  // namespace mezzo::detail::amp
