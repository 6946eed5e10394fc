// mezzo::weight.
#include "mezzo/weights.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include "mezzo/weights.h"
#include "params/master_alias.h"
#include "params/masters.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/stand_in.h"
#include "torch_compat/views.h"
#include "zero/member.h"
#include "zero/roster.h"

namespace mezzo::detail {
namespace {

namespace impl = torch::autograd::impl;

void move_hooks(const at::Tensor& alias, const at::Tensor& parameter) {
  const auto hooks = impl::get_autograd_meta(alias)->cpp_hooks_list_;
  if (!hooks) return;
  for (const auto& hook : *hooks) {
    if (!hook) continue;
    parameter.register_hook(
        [hook](const at::Tensor& gradient) { return at::Tensor(hook(gradient)); });
  }
}

void rebind_sharded(const at::Tensor& parameter, const at::Tensor& master,
                    const at::Tensor& values) {
  const PlainOps plain;
  // Beside the window and the loan, a backup may share the master, and must keep its values.
  if (values.sizes() == master.sizes() && master.storage().use_count() == 2) {
    master.copy_(values);
  } else {
    parameter.set_data(values);
  }
}

/// Null unless `set_data` or `to` has taken a 16-bit parameter away from its shards.
std::shared_ptr<Member> strayed_member(const at::Tensor& parameter) {
  std::shared_ptr<Member> member = roster().find(parameter);
  return member && member->master && member->has_left_block(parameter) ? member : nullptr;
}

/// A parameter that was given such a backup goes back to its 16-bit shards.
void return_if_restored(const at::Tensor& parameter) {
  const std::shared_ptr<Member> member = strayed_member(parameter);
  if (!member || !parameter.has_storage() ||
      parameter.storage().unsafeGetStorageImpl() != member->master->window().identity() ||
      parameter.numel() != member->shard->partition.size()) {
    return;
  }
  const PlainOps plain;
  parameter.set_data(member->block->window().stand_in(parameter, member->shard->offset));
}

}  // namespace

at::Tensor MasterLoans::lend(const at::Tensor& parameter, bool pins) {
  if (strayed_member(parameter)) {
    loans_.push_back({parameter, {}, {}, false});
    return parameter;
  }
  if (!masters().in_use() && !is_stand_in(parameter)) return parameter;
  masters().adopt_if_cloned(parameter);
  at::Tensor alias = master_alias(parameter, pins);
  if (!alias.defined()) return parameter;
  loans_.push_back(
      {parameter, alias, same_view_of(alias.storage(), alias, c10::kFloat), alias.requires_grad()});
  return alias;
}

void MasterLoans::end() {
  for (const Loan& loan : loans_) {
    if (!loan.alias.defined()) {
      return_if_restored(loan.parameter);
      continue;
    }
    if (is_same_view(loan.alias, loan.lent)) {
      masters().read(loan.parameter);
    } else if (is_sharded(loan.parameter)) {
      rebind_sharded(loan.parameter, loan.lent, loan.alias.variable_data());
    } else {
      masters().rebind(loan.parameter, loan.alias.variable_data());
    }
    if (loan.alias.requires_grad() != loan.required_grad) {
      loan.parameter.set_requires_grad(!loan.required_grad);
    }
    if (loan.alias.requires_grad()) move_hooks(loan.alias, loan.parameter);
  }
}

}  // namespace mezzo::detail
