#include "zero/whole_values.h"

#include <algorithm>

#include "distributed/collectives.h"
#include "env/job.h"
#include "mezzo/autocast.h"
#include "optim/fused_rule_of.h"
#include "optim/fused_rules.h"
#include "optim/parameters.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/stand_in.h"
#include "torch_compat/views.h"
#include "zero/layout.h"
#include "zero/member.h"
#include "zero/roll_call.h"
#include "zero/roster.h"
#include "zero/spread_state.h"
#include "zero/weight_block.h"

namespace mezzo::detail {
namespace {

constexpr const char* kLoading = "is in mezzo::load";

struct LoadTarget {
  at::Tensor tensor;
  c10::Device device;
  /// Of a sharded parameter: its usual data, and its fp32 values.
  at::Tensor own_data = {};
  at::Tensor precise = {};
};

void take_loaded(const LoadTarget& target) {
  const at::Tensor loaded = target.tensor.variable_data();
  if (!target.own_data.defined()) {
    // The file names the GPU of the rank that wrote it.
    const bool stays_put = !target.device.is_cpu() || roster().find(target.tensor);
    if (stays_put && loaded.device() != target.device)
      target.tensor.set_data(loaded.to(target.device));
  } else if (loaded.sizes() == target.precise.sizes()) {
    if (!is_same_view(loaded, target.precise)) target.precise.copy_(loaded);
    target.tensor.set_data(target.own_data);
  }
}

}  // namespace

at::Tensor sharded_masters_of(const at::Tensor& tensor) {
  const std::shared_ptr<Member> member = roster().find(tensor);
  if (!member || !member->is_sharded()) return {};
  if (!member->has_left_block(tensor)) return member->precise_values(tensor);
  // As after `model->to(torch::kCPU)`, which takes only the rounded values along.
  if (!member->master || !can_be_sliced(tensor) ||
      tensor.numel() != member->shard->partition.size()) {
    return {};
  }
  return with_writes(with_own_memory(member->precise_values(tensor)).to(tensor.device()),
                     tensor.detach(), member->shard->held.scalar_type());
}

at::Tensor whole_copy_of(const at::Tensor& tensor, bool on_host) {
  const at::Tensor masters = sharded_masters_of(tensor);
  if (!masters.defined() && !is_stand_in(tensor)) return {};
  const at::Tensor whole = with_own_memory(masters.defined() ? masters : tensor);
  return whole.to(on_host ? c10::kCPU : whole.device(), upcast(whole.scalar_type()));
}

void bring_state_home(const torch::optim::Optimizer& optimizer) {
  if (!is_distributed()) return;
  with_fused_rule(optimizer, [&](auto rule) {
    using Rule = decltype(rule);
    for (const auto& group : optimizer.param_groups()) {
      const auto* options = dynamic_cast<const typename Rule::Options*>(&group.options());
      for (const at::Tensor& parameter : group.params()) {
        const auto slot = optimizer.state().find(parameter.unsafeGetTensorImpl());
        if (options == nullptr || slot == optimizer.state().end() || is_sharded(parameter))
          continue;
        const auto* state = dynamic_cast<const typename Rule::State*>(slot->second.get());
        const StateTensors tensors = state ? Rule::tensors(*options, *state) : StateTensors();
        for (const at::Tensor* each : {tensors.momentum, tensors.variance, tensors.max_variance}) {
          if (each != nullptr && each->defined()) each->set_data(each->to(parameter.device()));
        }
      }
    }
    return true;
  });
}

at::Tensor held_like(const at::Tensor& parameter, at::Tensor values) {
  const std::shared_ptr<Member> member = roster().find_sharded(parameter);
  if (member && !is_stand_in(values)) SpreadState::slice_of(values, parameter, *member);
  return values;
}

void load_on_all_ranks(const std::vector<at::Tensor>& tensors, c10::function_ref<void()> read) {
  const auto is_member = [](const at::Tensor& each) { return roster().find(each) != nullptr; };
  const bool is_joint = std::any_of(tensors.begin(), tensors.end(), is_member);
  if (!is_joint && !is_distributed()) return read();
  // This also waits for a rank that is still writing the file.
  if (is_joint) take_roll_call(kLoading);
  std::vector<LoadTarget> targets;
  {
    const PlainOps plain;
    for (const at::Tensor& tensor : distinct(tensors)) {
      LoadTarget& target = targets.emplace_back(LoadTarget{tensor, tensor.device()});
      const std::shared_ptr<Member> member = roster().find_sharded(tensor);
      if (!member) continue;
      target.own_data = tensor.variable_data();
      target.precise = member->precise_values(tensor).variable_data();
      tensor.set_data(target.precise);
    }
  }
  try {
    is_joint ? succeed_or_fail_together(kLoading, read) : read();
  } catch (...) {
    for (const LoadTarget& target : targets) {
      if (target.own_data.defined()) target.tensor.set_data(target.own_data);
    }
    throw;
  }
  const PlainOps plain;
  for (const LoadTarget& target : targets) take_loaded(target);
}

}  // namespace mezzo::detail
