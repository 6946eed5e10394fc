#include "params/model_registry.h"

#include <algorithm>

#include "params/context.h"

namespace mezzo::detail::params {

void ModelRegistry::add(const torch::nn::Module& model) {
  const std::lock_guard lock(mutex_);
  for (const auto& item : model.named_parameters()) {
    if (item.value().defined()) parameter_names_[item.value()] = item.key();
  }
  add_buffers(model, {});
}

void ModelRegistry::add_buffers_of(const torch::nn::Module& module) {
  const std::vector<at::Tensor> buffers = module.buffers();
  const std::lock_guard lock(mutex_);
  const auto is_new = [&](const at::Tensor& buffer) {
    return buffer.defined() && buffer_owners_.find(buffer) == nullptr;
  };
  if (std::any_of(buffers.begin(), buffers.end(), is_new)) add_buffers(module, {});
}

// A buffer's owner is the first parameter of the nearest module that has any.
void ModelRegistry::add_buffers(const torch::nn::Module& module, at::Tensor owner) {
  if (const auto parameters = module.parameters(); !parameters.empty()) owner = parameters.front();
  for (const at::Tensor& buffer : module.buffers(/*recurse=*/false)) {
    if (!buffer.defined()) continue;
    buffer_owners_[buffer] = compat::WeakTensor(owner);
    has_buffers_ = true;
  }
  for (const auto& child : module.children()) add_buffers(*child, owner);
}

bool ModelRegistry::has_parameters() {
  const std::lock_guard lock(mutex_);
  return parameter_names_.size() > 0;
}

std::string ModelRegistry::name_of(const at::Tensor& parameter) {
  const std::lock_guard lock(mutex_);
  const std::string* name = parameter_names_.find(parameter);
  return name != nullptr ? *name : "";
}

WrittenBuffer ModelRegistry::buffer_behind(const at::Tensor& written) {
  const std::lock_guard lock(mutex_);
  if (const compat::WeakTensor* owner = buffer_owners_.find(written))
    return {written, owner->lock()};
  WrittenBuffer found;
  // A view or a `.data()` alias has only its storage in common with the buffer.
  if (written.has_storage() && written.storage().use_count() > 1) {
    buffer_owners_.for_each([&](const at::Tensor& buffer, const compat::WeakTensor& owner) {
      if (buffer.has_storage() && buffer.is_alias_of(written)) found = {buffer, owner.lock()};
    });
  }
  return found;
}

std::string describe_parameter(Context& context, const at::Tensor& parameter, size_t index) {
  if (!parameter.defined()) return c10::str("parameter ", index);
  const std::string name = context.models.name_of(parameter);
  if (!name.empty()) return "'" + name + "'";
  return c10::str("parameter ", index, " (shape ", parameter.sizes(),
                  ", in no model given to mezzo::attach)");
}

}  // namespace mezzo::detail::params
