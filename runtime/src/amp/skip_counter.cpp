#include "amp/skip_counter.h"

#include <c10/util/StringUtil.h>

#include <algorithm>

#include "amp/context.h"
#include "mezzo/error.h"
#include "params/param_registry.h"
#include "params/param_state.h"

namespace mezzo::detail::amp {

namespace {

/// A run stops if one optimizer skips this many steps in a row, or more than this many of twice as
/// many. The same holds for the failed checks of one leaf.
constexpr int kMostSkips = decltype(params::SkipHistory::latest)().size() / 2;

void record_in(params::SkipHistory& history, bool was_skipped) {
  (history.latest <<= 1).set(0, was_skipped);
  history.length = std::min(history.length + 1, history.latest.size());
  history.streak = was_skipped ? history.streak + 1 : 0;
}

bool is_hopeless(const params::SkipHistory& history) {
  return history.streak >= kMostSkips || history.latest.count() > kMostSkips;
}

/// As in "the last 20 steps".
std::string failures_in(const params::SkipHistory& history, const char* things) {
  if (history.streak >= kMostSkips) return c10::str("the last ", history.streak, ' ', things);
  return c10::str(history.latest.count(), " of the last ", history.length, ' ', things);
}

}  // namespace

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
  for (const auto& [parameter, state] : context_.params.all()) {
    if (params::TrainingState* training = context_.find_training(parameter))
      training->optimizer_skips = {};
  }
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
  std::optional<params::SkipHistory> hopeless;
  for (const at::Tensor& leaf : leaves) {
    params::SkipHistory& history = context_.training(leaf).failed_checks;
    record_in(history, /*was_skipped=*/true);
    if (is_hopeless(history)) hopeless = history;
  }
  if (hopeless) {
    throw Error(c10::str(cause, ", and ", failures_in(*hopeless, "backward passes"),
                         hopeless->streak >= kMostSkips ? " all" : "", " gave zeros instead.\n",
                         advice()));
  }
  if (context_.job.is_main_rank())
    first_skip_warning_.print(cause + ", so a backward pass gave zeros instead.");
}

void SkipCounter::add_passed_check(const std::vector<at::Tensor>& leaves) {
  for (const at::Tensor& leaf : leaves) {
    params::TrainingState* training = context_.find_training(leaf);
    if (training != nullptr && training->failed_checks.length > 0) {
      record_in(training->failed_checks, /*was_skipped=*/false);
    }
  }
}

void SkipCounter::collect(bool wait) {
  // A GPU's outcomes are read after a fixed delay and not as they arrive, so that a run reacts to a
  // skip at the same step every time.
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
  params::SkipHistory history;
  if (const at::Tensor first = step.parameters.front().lock(); first.defined()) {
    params::SkipHistory& own = context_.training(first).optimizer_skips;
    record_in(own, skipped);
    history = own;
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
  if (is_hopeless(history)) {
    throw Error(c10::str(first_non_finite(), " is not finite, and ", failures_in(history, "steps"),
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
