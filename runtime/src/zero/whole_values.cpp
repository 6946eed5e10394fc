#include "zero/whole_values.h"

#include <algorithm>

#include "ranks/collectives.h"
#include "support/optimizers.h"
#include "support/views.h"
#include "weights/plain_ops.h"
#include "zero/roll_call.h"
#include "zero/roster.h"
#include "zero/spread_state.h"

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
    // The file names the device of the rank that wrote it.
    if (loaded.device() != target.device) target.tensor.set_data(loaded.to(target.device));
  } else if (loaded.sizes() == target.precise.sizes()) {
    if (!is_same_view(loaded, target.precise)) target.precise.copy_(loaded);
    target.tensor.set_data(target.own_data);
  }
}

}  // namespace

at::Tensor whole_copy_of(const at::Tensor& stand_in, bool on_host) {
  const std::shared_ptr<Member> member = roster().find_sharded(stand_in);
  const at::Tensor whole = with_own_memory(member ? member->precise_values(stand_in) : stand_in);
  return whole.to(on_host ? c10::kCPU : whole.device(), upcast(whole.scalar_type()));
}

at::Tensor held_like(const at::Tensor& parameter, at::Tensor values) {
  const std::shared_ptr<Member> member = roster().find_sharded(parameter);
  if (member && !is_stand_in(values)) SpreadState::slice_of(values, parameter, *member);
  return values;
}

void load_on_all_ranks(const std::vector<at::Tensor>& tensors, c10::function_ref<void()> read) {
  const auto is_member = [](const at::Tensor& each) { return roster().find(each) != nullptr; };
  if (std::none_of(tensors.begin(), tensors.end(), is_member)) return read();
  // This also waits for a rank that is still writing the file.
  take_roll_call(kLoading);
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
    succeed_or_fail_together(kLoading, read);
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
