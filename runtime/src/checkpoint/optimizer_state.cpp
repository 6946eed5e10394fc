#include "checkpoint/optimizer_state.h"

#include <ATen/ops/empty_like.h>

#include <algorithm>
#include <deque>
#include <set>
#include <type_traits>

#include "checkpoint/own_archive.h"
#include "checkpoint/refusal.h"
#include "mezzo/autocast.h"
#include "optim/parameters.h"
#include "torch_compat/proxy.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::checkpoint {
namespace {

using torch::optim::Optimizer;

constexpr const char* kWithoutOptimizer =
    "\nTo start the optimizer afresh, set LoadOptions::optimizer_state to false.";

void* state_key(const at::Tensor& parameter) { return compat::identity_of(parameter); }

/// A tied parameter goes by its first name, and an undefined one by an empty name.
std::map<void*, std::string> names_by_key(const Weights& weights) {
  std::map<void*, std::string> names{{state_key(at::Tensor()), ""}};
  for (const Weight& weight : weights) names.emplace(state_key(weight.tensor), weight.name);
  return names;
}

bool is_own_class(const Optimizer& optimizer, const OptimizerKind* kind) {
  return kind == nullptr || !kind->is_stock(optimizer);
}

Record record_of(const Fields& fields, const std::string& prefix, TensorList& list) {
  Record record;
  for (const Field& field : fields) {
    const auto store = [&](auto* value) {
      if constexpr (!std::is_same_v<decltype(value), at::Tensor*>) {
        record[field.name] = *value;
      } else if (value->defined()) {
        record[field.name] = StoredTensor{list.add_trained(prefix + field.name, *value)};
      }
    };
    std::visit(store, field.place);
  }
  return record;
}

/// The fused update needs state and gradients on the parameter's device, with its strides.
at::Tensor read_like(Context& context, const at::Tensor& parameter, c10::ScalarType type,
                     const std::string& name, TensorReader& reader) {
  at::Tensor values = reader.read(name);
  if (!can_fill(parameter, values)) {
    refuse("it is for another optimizer: '", name, "' is ", type_and_shape(values),
           ", and its parameter is ", type_and_shape(parameter), ".", kWithoutOptimizer);
  }
  values = context.storage_of(parameter).keep_own_part(parameter, values);
  if (compat::is_proxy(values)) return values;
  if (values.is_sparse() || parameter.layout() != c10::kStrided ||
      values.strides() == parameter.strides()) {
    return values.to(parameter.device(), type);
  }
  return at::empty_like(parameter, type).copy_(values);
}

template <class ReadTensor>
void fill_fields(const Fields& fields, const Record& record, ReadTensor read_field) {
  for (const Field& field : fields) {
    const auto found = record.find(field.name);
    if (found == record.end() && field.is_optional) continue;
    const auto fill = [&](auto* place) {
      using Type = std::remove_pointer_t<decltype(place)>;
      constexpr bool is_tensor = std::is_same_v<Type, at::Tensor>;
      using Stored = std::conditional_t<is_tensor, StoredTensor, Type>;
      const Stored* value = found != record.end() ? std::get_if<Stored>(&found->second) : nullptr;
      if (value == nullptr) refuse("it is corrupt: the optimizer has no valid '", field.name, "'.");
      if constexpr (is_tensor) {
        *place = read_field(value->name);
      } else {
        *place = *value;
      }
    };
    std::visit(fill, field.place);
  }
}

/// Leaves alone whatever a subclass has added.
void copy_fields(const Fields& from, const Fields& to) {
  for (size_t i = 0; i < to.size(); ++i) {
    std::visit([&](auto* place) { *place = *std::get<decltype(place)>(from[i].place); },
               to[i].place);
  }
}

/// `in_order` is for state that is matched to parameters by position.
void check_groups(const Optimizer& optimizer, const Weights& weights, const OptimizerRecord& saved,
                  const std::map<std::string, at::Tensor>& named, bool in_order) {
  const std::map<void*, std::string> names = names_by_key(weights);
  std::string faults;
  for (size_t i = 0; i < saved.groups.size(); ++i) {
    std::vector<std::string> here, there, missing, extra;
    for (const at::Tensor& parameter : optimizer.param_groups()[i].params()) {
      here.push_back(names.at(state_key(parameter)));
    }
    for (const std::string& name : saved.groups[i].parameters) {
      const auto found = named.find(name);
      there.push_back(found != named.end() ? names.at(state_key(found->second)) : name);
    }
    const std::set<std::string> ours(here.begin(), here.end()), theirs(there.begin(), there.end());
    std::set_difference(ours.begin(), ours.end(), theirs.begin(), theirs.end(),
                        std::back_inserter(missing));
    std::set_difference(theirs.begin(), theirs.end(), ours.begin(), ours.end(),
                        std::back_inserter(extra));
    faults += listing(c10::str("missing from the checkpoint's group ", i), missing) +
              listing(c10::str("extra in the checkpoint's group ", i), extra);
    if (in_order && ours == theirs && here != there) {
      faults += c10::str("\n  group ", i, " has its parameters in another order");
    }
  }
  if (!faults.empty()) refuse("it is for another optimizer.", faults, kWithoutOptimizer);
}

std::vector<std::string> store_gradients(const std::vector<at::Tensor>& gradients,
                                         size_t parameters, TensorList& list) {
  std::vector<std::string> names;
  std::map<void*, std::string> stored;
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) continue;
    names.resize(parameters);
    std::string& name = stored[state_key(gradients[i])];
    if (name.empty()) name = list.add_trained(c10::str("pending/", i), gradients[i]);
    names.at(i) = name;
  }
  return names;
}

}  // namespace

OptimizerRecord store_optimizer(const Optimizer& optimizer, const Weights& weights,
                                const std::vector<at::Tensor>& pending_gradients,
                                bool with_own_archive, TensorList& list) {
  const std::map<void*, std::string> names = names_by_key(weights);
  const OptimizerKind* kind = kind_of(optimizer);
  OptimizerRecord record;
  for (const auto& group : optimizer.param_groups()) {
    GroupRecord& saved = record.groups.emplace_back();
    if (kind != nullptr) {
      saved.options = record_of(kind->options_fields(*group.options().clone()), "", list);
    }
    for (const at::Tensor& parameter : group.params()) {
      const std::string& name = saved.parameters.emplace_back(names.at(state_key(parameter)));
      const auto slot = optimizer.state().find(state_key(parameter));
      if (slot == optimizer.state().end() || !slot->second) continue;
      const auto [state, is_new] = record.state.try_emplace(name);
      if (!is_new || kind == nullptr) continue;
      // Cloning copies no tensor, and makes a provisional step count final.
      state->second =
          record_of(kind->state_fields(*slot->second->clone()), "optimizer/" + name + "/", list);
    }
  }
  if (kind != nullptr) record.kind = kind->name;
  if (with_own_archive && is_own_class(optimizer, kind)) {
    const std::string archive = own_archive_of(optimizer);
    record.own_class = escaped(class_name_of(optimizer));
    if (!is_empty_archive(archive)) {
      record.own_archive = list.add_bytes("optimizer/#archive", archive);
    } else if (kind == nullptr && !record.state.empty()) {
      refuse("the optimizer ", class_name_of(optimizer), " has state, and its save() writes ",
             "nothing.\nOverride save() and load().");
    }
  }
  record.pending_gradients =
      store_gradients(pending_gradients, optim::parameters_of(optimizer).size(), list);
  return record;
}

c10::Device device_of(const Optimizer& optimizer) {
  const at::Tensor first = optim::first_parameter_of(optimizer);
  return first.defined() ? first.device() : c10::kCPU;
}

OptimizerUpdate::OptimizerUpdate(Context& context, Optimizer& optimizer, const Weights& weights,
                                 const OptimizerRecord& saved, TensorReader& reader, bool strict)
    : context_(context),
      optimizer_(optimizer),
      kind_(saved.kind.empty() ? nullptr : kind_of(optimizer)) {
  check_class(saved, strict);
  if (saved.groups.size() != optimizer.param_groups().size()) {
    refuse("it is for another optimizer: it has ", saved.groups.size(),
           " parameter groups, and this one has ", optimizer.param_groups().size(), ".",
           kWithoutOptimizer);
  }
  if (!saved.own_archive.empty() && saved.own_class == escaped(class_name_of(optimizer))) {
    own_archive_ = reader.read_bytes(saved.own_archive);
  }
  Parameters named;
  const std::vector<at::Tensor> parameters = optim::parameters_of(optimizer);
  std::set<void*> keys;
  for (const at::Tensor& parameter : parameters) keys.insert(state_key(parameter));
  for (const Weight& weight : weights) {
    if (keys.count(state_key(weight.tensor)) != 0) named.emplace(weight.name, weight.tensor);
  }
  if (strict || own_archive_) {
    check_groups(optimizer, weights, saved, named, own_archive_.has_value());
  }
  prepare_state(saved, named, reader);
  prepare_gradients(saved, named, reader);
}

void OptimizerUpdate::check_class(const OptimizerRecord& saved, bool strict) const {
  const std::string own_class = escaped(class_name_of(optimizer_));
  const bool same_kind = saved.kind == (kind_ != nullptr ? kind_->name : "");
  // What another class keeps beside the named fields would be dropped.
  const bool needs_class = saved.kind.empty() || (strict && !saved.own_archive.empty());
  if (same_kind && (!needs_class || saved.own_class == own_class)) return;
  const OptimizerKind* kind = kind_of(optimizer_);
  refuse("it is for another optimizer: it was saved from ",
         saved.own_class.empty() ? saved.kind : saved.own_class, ", and this one is ",
         is_own_class(optimizer_, kind) ? own_class : kind->name, ".", kWithoutOptimizer);
}

void OptimizerUpdate::prepare_state(const OptimizerRecord& saved, const Parameters& named,
                                    TensorReader& reader) {
  for (size_t i = 0; i < saved.groups.size(); ++i) {
    if (kind_ != nullptr) {
      options_.push_back(optimizer_.param_groups()[i].options().clone());
      fill_fields(kind_->options_fields(*options_.back()), saved.groups[i].options,
                  [](const std::string& /*name*/) { return at::Tensor(); });
    }
    for (const std::string& name : saved.groups[i].parameters) {
      const auto found = named.find(name);
      if (found == named.end()) continue;
      const at::Tensor& parameter = found->second;
      const auto state = saved.state.find(name);
      if (state == saved.state.end()) {
        stateless_.push_back(state_key(parameter));
      } else if (kind_ != nullptr && states_.count(state_key(parameter)) == 0) {
        context_.masters.register_if_cloned(parameter, context_.settings());
        const c10::ScalarType type = precise_values(context_, parameter).scalar_type();
        StateSlot& slot = states_[state_key(parameter)] = kind_->new_state();
        fill_fields(kind_->state_fields(*slot), state->second, [&](const std::string& tensor) {
          return read_like(context_, parameter, type, tensor, reader);
        });
      }
    }
  }
}

void OptimizerUpdate::prepare_gradients(const OptimizerRecord& saved, const Parameters& named,
                                        TensorReader& reader) {
  // A tied parameter can be in the optimizer twice.
  std::map<void*, std::deque<std::string>> waiting;
  auto tensor = saved.pending_gradients.begin();
  for (const GroupRecord& group : saved.groups) {
    for (size_t i = 0; i < group.parameters.size() && tensor != saved.pending_gradients.end();
         ++i, ++tensor) {
      const auto found = named.find(group.parameters[i]);
      if (found != named.end()) waiting[state_key(found->second)].push_back(*tensor);
    }
  }
  std::map<std::pair<void*, std::string>, at::Tensor> read;
  for (const at::Tensor& parameter : optim::parameters_of(optimizer_)) {
    at::Tensor& gradient = pending_gradients_.emplace_back();
    std::deque<std::string>& names = waiting[state_key(parameter)];
    if (names.empty()) continue;
    at::Tensor& values = read[{state_key(parameter), names.front()}];
    if (!values.defined() && !names.front().empty()) {
      values =
          read_like(context_, parameter, upcast(parameter.scalar_type()), names.front(), reader);
    }
    gradient = values;
    names.pop_front();
  }
}

void OptimizerUpdate::apply() {
  if (own_archive_) load_own_archive(optimizer_, *own_archive_);
  for (size_t i = 0; i < options_.size(); ++i) {
    copy_fields(kind_->options_fields(*options_[i]),
                kind_->options_fields(optimizer_.param_groups().at(i).options()));
  }
  for (void* key : stateless_) optimizer_.state().erase(key);
  for (auto& [key, state] : states_) {
    StateSlot& slot = optimizer_.state()[key];
    if (slot && is_own_class(optimizer_, kind_)) {
      copy_fields(kind_->state_fields(*state), kind_->state_fields(*slot));
    } else {
      slot = std::move(state);
    }
  }
}

}  // namespace mezzo::detail::checkpoint
