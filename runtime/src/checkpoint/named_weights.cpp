#include "checkpoint/named_weights.h"

#include <map>
#include <optional>
#include <set>

#include "checkpoint/refusal.h"
#include "checkpoint/safetensors.h"
#include "optim/parameters.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::checkpoint {
namespace {

bool have_same_values(const at::Tensor& a, const at::Tensor& b) {
  return a.is_same(b) || bytes_of(compat::with_own_memory(a).to_dense()) ==
                             bytes_of(compat::with_own_memory(b).to_dense());
}

void overwrite(Context& context, const Weight& weight, at::Tensor values) {
  at::Tensor target = context.storage_of(weight.tensor).proxy_for_loading(weight.tensor);
  if (!target.defined()) target = weight.tensor;
  std::optional<c10::InferenceMode> inference;
  if (target.is_inference()) inference.emplace();
  if (target.is_sparse()) return target.set_data(values);
  if (target.layout() != c10::kStrided) {
    target.resize_as_sparse_(values).copy_(values);
    return;
  }
  // The buffer journal knows that a batch count was loaded only by its new address.
  if (!weight.is_parameter && target.dim() == 0 && target.scalar_type() == c10::kLong &&
      target.storage().use_count() == 1) {
    return target.set_data(values.to(target.device(), c10::kLong, false, /*copy=*/true));
  }
  // copy_ refuses an expanded tensor.
  for (int64_t dimension = 0; dimension < target.dim(); ++dimension) {
    if (target.stride(dimension) != 0 || target.size(dimension) < 2) continue;
    target = target.narrow(dimension, 0, 1);
    values = values.narrow(dimension, 0, 1);
  }
  target.copy_(values);
}

}  // namespace

ViewKey view_key(const at::Tensor& tensor) {
  if (tensor.layout() != c10::kStrided || tensor.is_nested() || tensor.is_conj()) {
    return {compat::identity_of(tensor), tensor.scalar_type(), 0, {}, {}};
  }
  return {compat::identity_of(tensor.storage()), tensor.scalar_type(), tensor.storage_offset(),
          tensor.sizes().vec(), tensor.strides().vec()};
}

at::Tensor in_sparse_layout_of(const at::Tensor& target, const at::Tensor& values) {
  if (target.layout() == c10::kStrided) return values;
  at::Tensor moved = values.to(target.device(), target.scalar_type());
  if (target.is_sparse()) return moved;
  if (target.layout() != c10::kSparseBsr && target.layout() != c10::kSparseBsc) {
    return moved.to_sparse(target.layout());
  }
  const at::Tensor blocks = target.values();
  const int64_t first_of_block = blocks.dim() - target.dense_dim() - 2;
  return moved.to_sparse(target.layout(), blocks.sizes().slice(first_of_block, 2));
}

Weights weights_of_model(const torch::nn::Module& model) {
  Weights weights;
  for (const auto& item : model.named_parameters()) {
    if (item->defined()) weights.push_back({escaped(item.key()), *item, true});
  }
  for (const auto& item : model.named_buffers()) {
    if (item->defined()) weights.push_back({escaped(item.key()), *item, false});
  }
  return weights;
}

Weights weights_outside(const Weights& model, const torch::optim::Optimizer* optimizer) {
  Weights outside;
  if (optimizer == nullptr) return outside;
  std::set<const void*> seen;
  for (const Weight& weight : model) seen.insert(compat::identity_of(weight.tensor));
  for (const at::Tensor& parameter : optim::parameters_of(*optimizer)) {
    if (parameter.defined() && seen.insert(compat::identity_of(parameter)).second) {
      outside.push_back({c10::str("#", outside.size()), parameter});
    }
  }
  return outside;
}

at::Tensor precise_values(Context& context, const at::Tensor& tensor) {
  const at::Tensor master = context.storage_of(tensor).read_master(tensor);
  return master.defined() ? master : tensor;
}

WeightNames store_weights(Context& context, const Weights& weights, TensorList& list) {
  WeightNames names;
  std::map<ViewKey, std::string> first_names;
  for (const auto& [name, tensor, is_parameter] : weights) {
    const auto [first, is_new] = first_names.emplace(view_key(tensor), name);
    if (!names.emplace(name, first->second).second) {
      refuse("the model has both a parameter and a buffer named '", name, "'.");
    }
    if (!is_new) continue;
    if (is_parameter) {
      const at::Tensor precise = precise_values(context, tensor);
      list.add_trained(name, precise, precise.dtype() != tensor.dtype() ? tensor : at::Tensor());
    } else {
      list.add(name, tensor);
    }
  }
  return names;
}

void WeightUpdate::prepare(const Weights& weights, const WeightNames& saved, TensorReader& reader,
                           bool strict) {
  std::vector<std::string> missing, extra, misshaped, untied;
  WeightNames unmatched = saved;
  std::map<std::string, at::Tensor> stored;
  std::map<ViewKey, size_t> first_writes;
  for (const Weight& weight : weights) {
    const at::Tensor& target = weight.tensor;
    if (target.is_meta()) refuse("'", weight.name, "' is a meta tensor, and cannot take values.");
    const auto found = saved.find(weight.name);
    if (found == saved.end()) {
      if (strict) missing.push_back(weight.name);
      continue;
    }
    unmatched.erase(weight.name);
    at::Tensor& values = stored[found->second];
    if (!values.defined()) values = reader.read(found->second);
    if (!can_fill(target, values) || values.is_sparse() == (target.layout() == c10::kStrided)) {
      misshaped.push_back(c10::str(weight.name, " (", type_and_shape(values), " saved, ",
                                   type_and_shape(target), " here)"));
      continue;
    }
    values = context_.storage_of(target).keep_own_part(target, values);
    const auto [first, is_new] = first_writes.emplace(view_key(target), writes_.size());
    if (is_new) {
      // The conversion can fail, so it is done before any weight is overwritten.
      writes_.emplace_back(weight, in_sparse_layout_of(target, values));
    } else if (const std::string& other = writes_[first->second].first.name;
               !have_same_values(stored.at(saved.at(other)), values)) {
      untied.push_back(other + " and " + weight.name);
    }
  }
  if (strict) {
    for (const auto& name : unmatched) extra.push_back(name.first);
  }
  const std::string faults = listing("missing from the checkpoint", missing) +
                             listing("extra in the checkpoint", extra) +
                             listing("of another shape or type", misshaped) +
                             listing("tied here, but saved apart", untied);
  if (faults.empty()) return;
  refuse("it is for another model.", faults,
         misshaped.empty() && untied.empty()
             ? "\nTo load the tensors that both have, set LoadOptions::strict to false."
             : "");
}

void WeightUpdate::apply() const {
  Weights targets;
  for (const auto& write : writes_) targets.push_back(write.first);
  overwrite_weights(context_, targets, [&](size_t i) { return writes_[i].second; });
}

void overwrite_weights(Context& context, const Weights& weights,
                       c10::function_ref<at::Tensor(size_t)> values_for) {
  std::vector<at::Tensor> parameters;
  for (const Weight& weight : weights) {
    if (!weight.is_parameter || !context.masters.in_use()) continue;
    context.masters.register_if_cloned(weight.tensor, context.settings());
    parameters.push_back(weight.tensor);
  }
  const std::vector<at::Tensor> widened = context.masters.widen(parameters);
  try {
    for (size_t i = 0; i < weights.size(); ++i) overwrite(context, weights[i], values_for(i));
  } catch (...) {
    context.masters.narrow(widened);
    throw;
  }
  context.masters.narrow(widened);
  context.buffer_journal.renew_guards();
}

}  // namespace mezzo::detail::checkpoint
