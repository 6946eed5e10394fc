#include "zero/replicated_storage.h"

#include "zero/averaging.h"
#include "zero/context.h"
#include "zero/layout.h"
#include "zero/unaveraged_gradient.h"

namespace mezzo::detail::zero {

int64_t ReplicatedStorage::status(const at::Tensor& parameter) {
  if (owes_average_) UnaveragedGradient::uncover(context_, parameter);
  const at::Tensor& own = parameter.grad();
  if (!own.defined()) return kHasStayed | kNoGradient;
  const bool is_shared = !owes_average_ && averaged_ && own.has_storage() &&
                         *averaged_ == own.storage().getWeakStorageImpl();
  return kHasStayed | (is_shared ? kSharedGradient : kOwnGradient);
}

void ReplicatedStorage::merge_gradient(const at::Tensor& parameter, bool any_rank_has_own) {
  if (!any_rank_has_own) return;
  owes_average_ = true;
  defined_gradient_of(parameter);
}

bool ReplicatedStorage::keeps_gradient_local(const PassEntry& /*entry*/,
                                             const BackwardCall& call) const {
  return !context_.job.is_distributed() || call.may_stay_local;
}

void ReplicatedStorage::begin_pass(PassEntry& entry) {
  owes_average_ = entry.stays_local && context_.job.is_distributed();
}

at::Tensor ReplicatedStorage::take_gradient(const at::Tensor& parameter) {
  return context_.job.is_distributed() && can_be_flattened(parameter) ? flat_gradient_of(parameter)
                                                                      : at::Tensor();
}

void ReplicatedStorage::end_pass(PassEntry& entry) {
  owes_average_ ? UnaveragedGradient::cover(context_, entry.parameter)
                : note_reduced(entry.parameter);
}

void ReplicatedStorage::hand_over_owed(const at::Tensor& parameter, OwedGradients& owed) {
  if (std::exchange(owes_average_, false) && context_.job.is_distributed())
    owed.unaveraged.push_back(parameter);
}

void ReplicatedStorage::note_reduced(const at::Tensor& parameter) {
  averaged_.reset();
  const at::Tensor& own = parameter.grad();
  if (own.defined() && own.has_storage()) averaged_ = own.storage().getWeakStorageImpl();
}

}  // namespace mezzo::detail::zero
