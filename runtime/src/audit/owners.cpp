#include "audit/owners.h"

#include <iterator>
#include <utility>

#include "torch_compat/node_origins.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::audit {

OwnerTable::OwnerTable() { owner({}, number_of(""), 0); }

int OwnerTable::number_of(const std::string& name) {
  const auto [found, is_new] = names_.try_emplace(name, static_cast<int>(names_.size()));
  if (is_new) new_names_.push_back(name);
  return found->second;
}

env::Cause OwnerTable::owner(const CallStack& stack, int op, int layer) {
  const auto [found, is_new] = stacks_.try_emplace(stack);
  for (size_t i = 0; is_new && i < stack.size(); ++i) {
    const auto [known, is_unseen] = calls_.try_emplace(stack[i]);
    if (const std::optional<Call> call = is_unseen ? programs_call_at(stack[i]) : std::nullopt)
      known->second = {number_of(call->binary), call->address};
    if (known->second) found->second.push_back(*known->second);
  }
  return owner_of({&found->first, op, layer});
}

env::Cause OwnerTable::with_layer(env::Cause owner, int layer) {
  return owner_of({std::get<0>(keys_[owner]), std::get<1>(keys_[owner]), layer});
}

env::Cause OwnerTable::owner_of(const Key& key) {
  const auto [found, is_new] = numbers_.try_emplace(key, static_cast<env::Cause>(keys_.size()));
  if (is_new) keys_.push_back(key);
  return found->second;
}

void OwnerTable::take_new(audit_record::Profile& profile) {
  profile.new_names = std::exchange(new_names_, {});
  for (; taken_ < keys_.size(); ++taken_) {
    const auto& [stack, op, layer] = keys_[taken_];
    profile.new_owners.push_back({stacks_.at(*stack), op, layer});
  }
}

void NodeOwners::claim_from(uint64_t serial_number, env::Cause owner) {
  claims_of_threads_[compat::this_maker()][serial_number] = owner;
}

void NodeOwners::claim_leaf(const at::Tensor& leaf, env::Cause owner) {
  leaves_[compat::identity_of(leaf)] = owner;
}

env::Cause NodeOwners::owner_of(const compat::Node& node) const {
  if (const at::Tensor* leaf = compat::leaf_of(node)) {
    const auto found = leaves_.find(compat::identity_of(*leaf));
    return found != leaves_.end() ? found->second : env::kNoCause;
  }
  const auto claims = claims_of_threads_.find(compat::maker_of(node));
  if (claims == claims_of_threads_.end()) return env::kNoCause;
  // A recomputation's node is made after the ops that it stands for.
  const auto later =
      claims->second.upper_bound(compat::serial_number_of(node) - (is_recomputation(node) ? 1 : 0));
  return later != claims->second.begin() ? std::prev(later)->second : env::kNoCause;
}

bool is_recomputation(const compat::Node& node) { return node.name() == "mezzo::checkpoint"; }

}  // namespace mezzo::detail::audit
