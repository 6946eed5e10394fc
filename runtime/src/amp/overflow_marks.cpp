#include "amp/overflow_marks.h"

#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_zero.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <utility>

#include "torch_compat/stand_in.h"

namespace mezzo::detail {

using kernels::MarkUpdate;

namespace {

void move_marks(const std::vector<at::Tensor>& sources, const std::vector<at::Tensor>& targets) {
  if (sources.empty()) return;
  at::_foreach_add_(targets, sources);
  at::_foreach_zero_(sources);
}

}  // namespace

int32_t* OverflowMarks::Record::mark_on(c10::Device device) {
  if (!mark.defined()) mark = at::zeros({1}, at::TensorOptions(c10::kInt).device(device));
  if (mark.device() != device) {
    mark = mark.to(device);
    if (carried.defined()) carried = carried.to(device);
  }
  return mark.data_ptr<int32_t>();
}

bool OverflowMarks::was_overflow_discarded(const std::vector<at::Tensor>& leaves) {
  bool discarded = false;
  for (const at::Tensor& leaf : leaves) {
    Record* record = records_.find(leaf);
    if (record == nullptr || !record->mark.defined() || record->step != 0) continue;
    const at::Tensor& gradient = leaf.grad();
    if (is_stand_in(gradient)) continue;
    if (gradient.defined() && gradient._version() == record->version_after_backward) continue;
    if (record->mark.item<int32_t>() == 0) continue;
    if (gradient.defined() && (gradient.layout() != c10::kStrided || gradient.any().item<bool>()))
      continue;
    record->mark.zero_();
    discarded = true;
  }
  return discarded;
}

void OverflowMarks::note_versions(const std::vector<at::Tensor>& leaves) {
  for (const at::Tensor& leaf : leaves) {
    if (leaf.grad().defined()) records_[leaf].version_after_backward = leaf.grad()._version();
  }
}

Gradients OverflowMarks::before_backward(const std::vector<at::Tensor>& leaves, c10::Device home) {
  Gradients gradients(home);
  for (const at::Tensor& leaf : leaves) {
    Record& record = records_[leaf];
    record.had_gradient = leaf.grad().defined();
    record.step = 0;
    if (record.had_gradient) gradients.add(leaf, record.mark_on(home), MarkUpdate::clear_if_zero);
  }
  return gradients;
}

Gradients OverflowMarks::after_backward(const std::vector<at::Tensor>& leaves, c10::Device home) {
  Gradients gradients(home);
  for (const at::Tensor& leaf : leaves) {
    if (!leaf.grad().defined()) continue;
    Record& record = records_[leaf];
    gradients.add(leaf, record.mark_on(home),
                  record.had_gradient ? MarkUpdate::merge : MarkUpdate::replace);
  }
  return gradients;
}

void OverflowMarks::carry(const std::vector<at::Tensor>& parameters) {
  ++steps_;
  std::vector<at::Tensor> marks, carried;
  for (const at::Tensor& parameter : parameters) {
    Record* record = records_.find(parameter);
    // A mark is stale if no backward pass has come since the last step, or its gradient is gone.
    if (record == nullptr || !record->mark.defined() || record->step != 0) continue;
    record->step = steps_;
    if (!parameter.grad().defined()) continue;
    if (!record->carried.defined()) record->carried = at::zeros_like(record->mark);
    record->is_carrying = true;
    marks.push_back(record->mark);
    carried.push_back(record->carried);
  }
  move_marks(marks, carried);
}

void OverflowMarks::take_back(const std::vector<at::Tensor>& parameters) {
  std::vector<at::Tensor> marks, carried;
  for (const at::Tensor& parameter : parameters) {
    Record* record = records_.find(parameter);
    if (record == nullptr || !std::exchange(record->is_carrying, false)) continue;
    record->step = 0;
    marks.push_back(record->mark);
    carried.push_back(record->carried);
  }
  move_marks(carried, marks);
}

Gradients OverflowMarks::at_step(const std::vector<at::Tensor>& parameters, c10::Device home) {
  ++steps_;
  Gradients gradients(home);
  for (const at::Tensor& parameter : parameters) {
    Record* record = records_.find(parameter);
    if (record == nullptr || record->step == steps_) {
      gradients.add(parameter);
      continue;
    }
    // A second optimizer over the same gradient must skip too. But once the gradient has been
    // zeroed or set by hand, the mark is about values that are gone.
    const at::Tensor& gradient = parameter.grad();
    const bool outdated = record->step != 0 && (!record->stepped_gradient.is(gradient) ||
                                                record->stepped_version != gradient._version());
    const MarkUpdate otherwise = record->step != 0 ? MarkUpdate::clear_if_zero : MarkUpdate::keep;
    gradients.add(parameter, record->mark_on(home), outdated ? MarkUpdate::replace : otherwise);
    record->step = steps_;
    record->stepped_gradient = WeakTensor(gradient);
    record->stepped_version = gradient._version();
  }
  return gradients;
}

}  // namespace mezzo::detail
