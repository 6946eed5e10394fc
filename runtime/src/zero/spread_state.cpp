#include "zero/spread_state.h"

#include <ATen/ops/zeros.h>

#include "mezzo/error.h"
#include "params/model_registry.h"
#include "zero/layout.h"
#include "zero/offload.h"
#include "zero/partition.h"
#include "zero/spread.h"

namespace mezzo::detail {

SpreadState::SpreadState(const at::Tensor& parameter, at::Tensor slice)
    : Spread({parameter.numel(), c10::kFloat, parameter.device(), "this optimizer state"},
             Partition(parameter.numel()).padded_size()),
      partition_(parameter.numel()),
      slice_(std::move(slice)) {}

at::Tensor SpreadState::stand_in_for(const at::Tensor& parameter, const Member& member,
                                     const at::Tensor& slice) {
  const at::Tensor& master = member.shard->master;
  const auto state = spreads().make<SpreadState>(
      parameter, slice.defined() ? slice : at::zeros(master.sizes(), master.options()));
  return state->window().stand_in(parameter);
}

const at::Tensor& SpreadState::slice_of(at::Tensor& tensor, const at::Tensor& parameter,
                                        const Member& member) {
  const c10::Device home = member.shard->master.device();
  auto state = spreads().whole_behind<SpreadState>(tensor, parameter);
  if (!state) {
    if (tensor.defined() && tensor.sizes() != parameter.sizes()) {
      throw Error(c10::str("the optimizer's state for ", describe_parameter(parameter, 0),
                           " has the shape ", tensor.sizes(), ", and the parameter has ",
                           parameter.sizes(), ".\nErase that state, or give it the new shape."));
    }
    at::Tensor slice;
    if (tensor.defined()) {
      const at::Tensor flat = flat_view(in_layout_of(parameter, tensor, tensor.device()));
      slice = Home{home}.copy_of(member.shard->partition.own_slice(flat), c10::kFloat);
    }
    tensor = stand_in_for(parameter, member, slice);
    state = spreads().whole_behind<SpreadState>(tensor, parameter);
  }
  if (state->slice_.device() != home) state->slice_ = state->slice_.to(home);
  return state->slice_;
}

}  // namespace mezzo::detail
