#pragma once

#include <torch/optim.h>

#include <typeinfo>

#include "optim/fused_rules.h"
#include "optim/uncorrected_adam.h"

namespace mezzo::detail::optim {

template <bool CorrectsBias>
using L2AdamRule = AdamRule<torch::optim::AdamOptions, torch::optim::AdamParamState, CorrectsBias>;
template <bool CorrectsBias>
using AdamWRule = AdamRule<torch::optim::AdamWOptions, torch::optim::AdamWParamState, CorrectsBias>;

/// Returns `use(rule)` for an optimizer that has a kernel, and false for any other or a subclass.
template <class Use>
bool with_fused_rule(const torch::optim::Optimizer& optimizer, Use use) {
  const std::type_info& type = typeid(optimizer);
  if (type == typeid(torch::optim::Adam)) return use(L2AdamRule<true>());
  if (type == typeid(torch::optim::AdamW)) return use(AdamWRule<true>());
  if (type == typeid(UncorrectedAdam)) return use(L2AdamRule<false>());
  if (type == typeid(UncorrectedAdamW)) return use(AdamWRule<false>());
  if (type == typeid(torch::optim::SGD)) return use(SgdRule());
  if (type == typeid(torch::optim::Adagrad)) return use(AdagradRule());
  if (type == typeid(torch::optim::RMSprop)) return use(RmsPropRule());
  if (type == typeid(mezzo::optim::Lion)) return use(LionRule());
  if (type == typeid(mezzo::optim::Lamb)) return use(LambRule());
  return false;
}

}  // namespace mezzo::detail::optim
