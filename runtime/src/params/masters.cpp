#include "params/masters.h"

#include <ATen/ops/where.h>

#include "env/backends.h"
#include "torch_compat/autograd_internals.h"
#include "torch_compat/gradient_types.h"
#include "torch_compat/plain_ops.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"
#include "torch_compat/views.h"

namespace mezzo::detail::params {
namespace {

bool can_have_master(const at::Tensor& tensor) {
  return tensor.defined() && tensor.layout() == c10::kStrided && !tensor.is_nested() &&
         !compat::is_proxy(tensor) &&
         (tensor.scalar_type() == c10::kFloat || env::is_16_bit(tensor.scalar_type()));
}

/// Copies the old master into `target` wherever `held` still equals that master rounded to `type`.
/// This restores the precision that a moved parameter left behind.
void carry_over(const at::Tensor& old_masters, c10::ScalarType type, const at::Tensor& held,
                const at::Tensor& target) {
  if (old_masters.sizes() != held.sizes() || old_masters.is_meta() ||
      !target.is_non_overlapping_and_dense()) {
    return;
  }
  const at::Tensor moved = old_masters.to(held.device());
  target.copy_(at::where(held.eq(moved.to(type).to(held.scalar_type())), moved, target));
}

}  // namespace

void Masters::lower(const std::vector<at::Tensor>& parameters, c10::ScalarType type) {
  const std::lock_guard lock(mutex_);
  const compat::PlainOps plain;
  drop_unused();
  for (const at::Tensor& parameter : parameters) {
    if (!can_have_master(parameter)) continue;
    in_use_ = true;
    note_16_bit_weights();
    const at::Tensor master = read(parameter);
    if (parameter.scalar_type() != type) {
      place(parameter, master.defined() ? master : parameter.variable_data().to(c10::kFloat), type);
    } else if (!master.defined()) {
      place(parameter, parameter.variable_data(), type);
    }
    at::Tensor& gradient = parameter.mutable_grad();
    if (gradient.defined()) gradient = gradient.to(c10::kFloat);
    compat::widen_gradients(parameter);
  }
  watch_if_reachable(parameters);
}

void Masters::register_if_cloned(const at::Tensor& tensor, const env::Settings& settings) {
  if (!in_use() || settings.is_fp32() || !can_have_master(tensor) ||
      tensor.scalar_type() != settings.low_type()) {
    return;
  }
  if (!compat::looks_like_parameter(tensor)) return;
  if (!find(tensor).defined()) lower({tensor}, tensor.scalar_type());
}

std::vector<at::Tensor> Masters::lowered_parameters() {
  const std::lock_guard lock(mutex_);
  std::vector<at::Tensor> parameters;
  for (const auto& [parameter, state] : params_.all()) {
    if (state->master) parameters.push_back(parameter);
  }
  return parameters;
}

at::Tensor Masters::find(const at::Tensor& parameter) {
  if (!in_use()) return {};
  const std::lock_guard lock(mutex_);
  const MasterRecord* record = follow(parameter);
  return record != nullptr ? record->block->masters_at(parameter) : at::Tensor();
}

at::Tensor Masters::read(const at::Tensor& parameter) {
  if (!in_use()) return {};
  const std::lock_guard lock(mutex_);
  const MasterRecord* record = follow(parameter);
  if (record == nullptr) return {};
  const compat::PlainOps plain;
  MasterBlock::reconcile({record->block->span_of(parameter)});
  return record->block->masters_at(parameter);
}

at::Tensor Masters::expose(const at::Tensor& parameter, bool pins) {
  if (!in_use()) return {};
  const std::lock_guard lock(mutex_);
  at::Tensor master = read(parameter);
  if (!master.defined()) return master;
  const std::shared_ptr<MasterBlock>& block = record_of(parameter)->block;
  if (pins) block->pin();
  watch(block);
  return master;
}

void Masters::rebind(const at::Tensor& parameter, const at::Tensor& values) {
  const std::lock_guard lock(mutex_);
  const compat::PlainOps plain;
  const MasterRecord* record = follow(parameter);
  if (record != nullptr && can_have_master(values)) {
    place(parameter, values.to(c10::kFloat), record->block->type());
    watch_if_reachable({parameter});
  } else {
    parameter.set_data(values);
    if (record != nullptr) forget(parameter);
  }
}

void Masters::release(const at::Tensor& parameter) {
  const std::lock_guard lock(mutex_);
  if (ParamState* state = params_.find(parameter)) state->master.reset();
}

void Masters::reconcile_watched() {
  if (!watches_any_) return;
  const std::lock_guard lock(mutex_);
  const compat::PlainOps plain;
  std::vector<std::shared_ptr<MasterBlock>> blocks;
  std::vector<MasterBlock::Span> spans;
  for (const auto& weak : watched_) {
    if (auto block = weak.lock()) spans.push_back(blocks.emplace_back(std::move(block))->claimed());
  }
  MasterBlock::reconcile(spans);
  watched_.clear();
  for (const auto& block : blocks) {
    if (block->is_reachable()) {
      watched_.push_back(block);
    } else {
      block->unwatch();
    }
  }
  watches_any_ = !watched_.empty();
}

std::vector<at::Tensor> Masters::widen(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> widened;
  if (!in_use()) return widened;
  const std::lock_guard lock(mutex_);
  const compat::PlainOps plain;
  for (const at::Tensor& parameter : parameters) {
    const at::Tensor master = read(parameter);
    if (!master.defined()) continue;
    parameter.set_data(master);
    record_of(parameter)->is_widened = true;
    widened.push_back(parameter);
  }
  return widened;
}

void Masters::narrow(const std::vector<at::Tensor>& widened, bool keep_new_data) {
  if (widened.empty()) return;
  const std::lock_guard lock(mutex_);
  const compat::PlainOps plain;
  for (const at::Tensor& parameter : widened) {
    MasterRecord& record = *record_of(parameter);
    record.is_widened = false;
    if (!keep_new_data) parameter.set_data(record.block->masters_at(record.rounded));
    if (can_have_master(parameter)) {
      place(parameter, parameter.variable_data().to(c10::kFloat), record.block->type());
    } else {
      forget(parameter);
    }
  }
  watch_if_reachable(widened);
  drop_unused();
}

MasterRecord* Masters::record_of(const at::Tensor& parameter) {
  ParamState* state = params_.find(parameter);
  return state != nullptr && state->master ? &*state->master : nullptr;
}

MasterRecord* Masters::follow(const at::Tensor& parameter) {
  MasterRecord* record = record_of(parameter);
  if (record == nullptr || record->is_widened) return nullptr;
  if (compat::is_same_view(parameter, record->rounded) && record->block->holds(parameter))
    return record;

  const compat::PlainOps plain;
  const at::Tensor old_masters = record->block->masters_at(record->rounded);
  const c10::ScalarType old_type = record->block->type();
  const at::Tensor held = parameter.variable_data();
  if (!env::is_16_bit(held.scalar_type())) {
    carry_over(old_masters, old_type, held, held);
    forget(parameter);
    return nullptr;
  }
  record = &place(parameter, held, held.scalar_type());
  carry_over(old_masters, old_type, held, record->block->masters_at(held));
  return record;
}

void Masters::forget(const at::Tensor& parameter) {
  if (ParamState* state = params_.find(parameter)) state->master.reset();
  compat::stop_widening_gradients(parameter);
}

// `values` become the parameter's masters if they are fp32, and else its weights.
MasterRecord& Masters::place(const at::Tensor& parameter, const at::Tensor& values,
                             c10::ScalarType type) {
  std::shared_ptr<MasterBlock> block = block_holding(values, type);
  if (!block) {
    block = std::make_shared<MasterBlock>(values, type);
    blocks_[compat::identity_of(block->master_storage())] = block;
    blocks_[compat::identity_of(block->rounded_storage())] = block;
  } else if (values.scalar_type() == c10::kFloat) {
    block->round(block->span_of(values));
  }
  block->claim(block->span_of(values));
  MasterRecord& record =
      params_.of(parameter).master.emplace(MasterRecord{block, block->rounded_at(values)});
  parameter.set_data(record.rounded);
  return record;
}

std::shared_ptr<MasterBlock> Masters::block_holding(const at::Tensor& values,
                                                    c10::ScalarType type) {
  const auto found = blocks_.find(compat::identity_of(values.storage()));
  auto block = found != blocks_.end() ? found->second.lock() : nullptr;
  return block && block->type() == type && block->holds(values) ? block : nullptr;
}

void Masters::watch(const std::shared_ptr<MasterBlock>& block) {
  if (block->is_watched()) return;
  const compat::PlainOps plain;
  block->watch();
  watched_.push_back(block);
  watches_any_ = true;
}

void Masters::watch_if_reachable(const std::vector<at::Tensor>& parameters) {
  for (const at::Tensor& parameter : parameters) {
    const MasterRecord* record = record_of(parameter);
    if (record != nullptr && record->block->is_reachable()) watch(record->block);
  }
}

void Masters::agree_watched() {
  const compat::PlainOps plain;
  for (const auto& weak : watched_) {
    if (const auto block = weak.lock()) block->agree();
  }
  drop_unused();
}

// Masters are large, so those of a model that is gone do not wait for the map's own sweep.
void Masters::drop_unused() {
  params_.sweep();
  for (auto entry = blocks_.begin(); entry != blocks_.end();) {
    entry = entry->second.expired() ? blocks_.erase(entry) : std::next(entry);
  }
}

}  // namespace mezzo::detail::params
