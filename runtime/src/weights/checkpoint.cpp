#include "mezzo/checkpoint.h"

#include <utility>

#include "mezzo/upcast.h"
#include "support/buffer_journal.h"
#include "support/optimizers.h"
#include "support/settings.h"
#include "weights/masters.h"
#include "weights/plain_ops.h"

namespace mezzo::detail {
namespace {

using torch::serialize::OutputArchive;

// An archive holds the very tensors that it was given, and has no way to list them. An explicit
// instantiation may name a private member, which is the one standard way to reach them.
torch::jit::Module& contents_of(OutputArchive& archive);

template <torch::jit::Module OutputArchive::* Contents>
struct ArchiveAccess {
  friend torch::jit::Module& contents_of(OutputArchive& archive) { return archive.*Contents; }
};
template struct ArchiveAccess<&OutputArchive::module_>;

/// With fp32 weights, a 16-bit tensor is one that the program wants so in its files.
bool has_run_type(const at::Tensor& tensor) {
  return tensor.defined() && !settings().is_fp32() && tensor.scalar_type() == settings().low_type();
}

void widen_tensor(at::Tensor& tensor) {
  at::Tensor wide = masters().read(tensor);
  if (!wide.defined() && has_run_type(tensor)) wide = tensor.to(c10::kFloat);
  if (wide.defined()) tensor = wide.set_requires_grad(tensor.requires_grad());
}

void widen_slots(c10::ivalue::Object& object) {
  for (size_t i = 0; i < object.slots().size(); ++i) {
    c10::IValue value = object.getSlot(i);
    if (value.isModule()) {
      widen_slots(*value.toObject());
    } else {
      edit_ivalue(value, widen_tensor);
      object.setSlot(i, std::move(value));
    }
  }
}

// LibTorch gives each tensor the file's bytes whatever its own type, so all must be fp32 first.
void load_tensors(const std::vector<at::Tensor>& tensors, c10::function_ref<void()> read) {
  for (const at::Tensor& tensor : tensors) masters().adopt_if_cloned(tensor);
  std::vector<std::pair<at::Tensor, at::Tensor>> others_before;
  {
    const PlainOps plain;
    for (const at::Tensor& tensor : tensors) {
      if (!tensor.defined() || masters().find(tensor).defined()) continue;
      others_before.emplace_back(tensor, tensor.variable_data());
    }
    for (const auto& [tensor, before] : others_before) {
      if (has_run_type(before)) tensor.set_data(before.to(c10::kFloat));
    }
  }
  const std::vector<at::Tensor> widened = masters().widen(tensors);
  try {
    read();
  } catch (...) {
    masters().narrow(widened, /*keep_new_data=*/false);
    for (const auto& [tensor, before] : others_before) tensor.set_data(before);
    throw;
  }
  masters().narrow(widened);
  const PlainOps plain;
  for (const auto& [tensor, before] : others_before) {
    if (has_run_type(before)) tensor.set_data(tensor.to(before.scalar_type()));
  }
  buffer_journal().renew_guards();
}

}  // namespace

void widen_archive(OutputArchive& archive) {
  if (!masters().in_use()) return;
  const PlainOps plain;
  widen_slots(*contents_of(archive)._ivalue());
}

void load_into(const torch::nn::Module& model, c10::function_ref<void()> read) {
  if (!masters().in_use()) return read();
  std::vector<at::Tensor> tensors = model.parameters();
  for (const at::Tensor& buffer : model.buffers()) tensors.push_back(buffer);
  load_tensors(tensors, read);
}

void load_into(const torch::optim::Optimizer& optimizer, c10::function_ref<void()> read) {
  if (!masters().in_use()) return read();
  load_tensors(parameters_of(optimizer), read);
}

void load_into(const at::Tensor& tensor, c10::function_ref<void()> read) {
  if (!masters().in_use()) return read();
  load_tensors({tensor}, read);
}

void load_into_any(c10::function_ref<void()> read) {
  if (!masters().in_use()) return read();
  load_tensors(masters().lowered_parameters(), read);
}

}  // namespace mezzo::detail
