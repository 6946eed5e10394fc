#include "training/overflow_marks.h"

#include <ATen/ops/zeros.h>

namespace mezzo::detail {

using kernels::MarkUpdate;

int32_t* OverflowMarks::Record::mark_on(c10::Device device) {
  if (!mark.defined()) mark = at::zeros({1}, at::TensorOptions(c10::kInt).device(device));
  if (mark.device() != device) mark = mark.to(device);
  return mark.data_ptr<int32_t>();
}

bool OverflowMarks::was_overflow_discarded(const std::vector<at::Tensor>& leaves) {
  bool discarded = false;
  for (const at::Tensor& leaf : leaves) {
    Record* record = records_.find(leaf);
    if (record == nullptr || !record->mark.defined() || record->step != 0) continue;
    const at::Tensor& gradient = leaf.grad();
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
