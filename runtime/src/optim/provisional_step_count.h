// Step counts live on the host, which does not yet know whether the GPU will skip the step. So the
// count is raised at once, and a skipped step lowers it before it is next used or saved.
#pragma once

#include <torch/optim/optimizer.h>

#include <memory>

#include "optim/step_outcome.h"

namespace mezzo::detail::optim {

/// Extends an optimizer's `State`, which has a `step()`. LibTorch still sees a `State`.
template <class State>
class ProvisionalState : public State {
 public:
  explicit ProvisionalState(const State& state) : State(state) {}
  ProvisionalState(const ProvisionalState&) = delete;
  ProvisionalState& operator=(const ProvisionalState&) = delete;

  int64_t count_step(const std::shared_ptr<StepOutcome>& outcome) {
    if (outcome_ != outcome) wait_for_outcome();
    outcome_ = outcome;
    const int64_t raised = ++this->step();
    outcome->if_skipped([weak_count = std::weak_ptr(count_), raised] {
      const auto count = weak_count.lock();
      if (count && **count == raised) --**count;
    });
    return raised;
  }

  using State::serialize;
  void serialize(torch::serialize::OutputArchive& archive) const override {
    wait_for_outcome();
    State::serialize(archive);
  }

  std::unique_ptr<torch::optim::OptimizerParamState> clone() const override {
    wait_for_outcome();
    return std::make_unique<State>(static_cast<const State&>(*this));
  }

  void wait_for_outcome() const {
    if (outcome_) outcome_->wait();
  }

 private:
  std::shared_ptr<StepOutcome> outcome_;
  /// The outcome may outlive the optimizer, so it holds this weakly.
  std::shared_ptr<int64_t*> count_ = std::make_shared<int64_t*>(&this->step());
};

/// Raises the count of the state in `slot`, and returns it. `pending` is null if the step is known
/// to go ahead.
template <class State>
int64_t count_step(std::unique_ptr<torch::optim::OptimizerParamState>& slot,
                   const std::shared_ptr<StepOutcome>& pending) {
  auto* provisional = dynamic_cast<ProvisionalState<State>*>(slot.get());
  if (!pending) {
    if (provisional != nullptr) provisional->wait_for_outcome();
    return ++static_cast<State&>(*slot).step();
  }
  if (provisional == nullptr) {
    auto replacement = std::make_unique<ProvisionalState<State>>(static_cast<State&>(*slot));
    provisional = replacement.get();
    slot = std::move(replacement);
  }
  return provisional->count_step(pending);
}

}  // namespace mezzo::detail::optim
