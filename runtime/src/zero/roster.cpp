#include "zero/roster.h"

#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <unordered_set>

#include "mezzo/error.h"
#include "params/model_registry.h"
#include "torch_compat/weak_tensor.h"

namespace mezzo::detail {
namespace {

class GradientHook : public torch::autograd::PostAccumulateGradHook {
 public:
  explicit GradientHook(std::weak_ptr<Member> member) : member_(std::move(member)) {}

  void operator()(const at::Tensor& parameter) override {
    const std::shared_ptr<Member> member = member_.lock();
    if (!member) return;
    if (member->on_gradient) return member->on_gradient();
    if (member->is_sharded()) {
      throw Error(describe_parameter(parameter, 0) +
                  " is sharded, and got a gradient from a backward pass that is not "
                  "mezzo's.\nCall mezzo::backward or the engine's, and not from inside another.");
    }
    member->owes_average = true;
  }

 private:
  std::weak_ptr<Member> member_;
};

}  // namespace

std::shared_ptr<Member> Roster::find(const at::Tensor& parameter) {
  if (!in_use()) return nullptr;
  const std::lock_guard lock(mutex_);
  const std::weak_ptr<Member>* member = by_parameter_.find(parameter);
  return member != nullptr ? member->lock() : nullptr;
}

std::shared_ptr<Member> Roster::find_sharded(const at::Tensor& parameter) {
  std::shared_ptr<Member> member = find(parameter);
  return member && member->is_sharded() && !member->has_left_block(parameter) ? member : nullptr;
}

std::vector<std::shared_ptr<Member>> Roster::members() {
  const std::lock_guard lock(mutex_);
  return members_;
}

std::shared_ptr<Member> Roster::add(const at::Tensor& parameter) {
  auto member = std::make_shared<Member>();
  member->parameter = WeakTensor(parameter);
  torch::autograd::impl::set_post_acc_grad_hooks(parameter, std::make_unique<GradientHook>(member));
  const std::lock_guard lock(mutex_);
  in_use_ = true;
  member->number = next_number_++;
  members_.push_back(member);
  by_parameter_[parameter] = member;
  return member;
}

void Roster::remove(const std::vector<std::shared_ptr<Member>>& gone) {
  if (gone.empty()) return;
  const std::unordered_set<std::shared_ptr<Member>> set(gone.begin(), gone.end());
  const std::lock_guard lock(mutex_);
  const auto is_gone = [&](const auto& member) { return set.count(member) != 0; };
  members_.erase(std::remove_if(members_.begin(), members_.end(), is_gone), members_.end());
}

std::vector<at::Tensor> sharded_among(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> sharded;
  std::copy_if(parameters.begin(), parameters.end(), std::back_inserter(sharded), is_sharded);
  return sharded;
}

Roster& roster() {
  static auto* instance = new Roster;
  return *instance;
}

}  // namespace mezzo::detail
