#include "checkpoint/frozen.h"

#include <algorithm>
#include <set>

#include "checkpoint/checksum.h"
#include "checkpoint/refusal.h"
#include "checkpoint/safetensors.h"
#include "mezzo/autocast.h"
#include "mezzo/upcast.h"
#include "torch_compat/tensor_internals.h"

namespace mezzo::detail::checkpoint {
namespace {

bool has_learned(Context& context, const at::Tensor& parameter,
                 const torch::optim::Optimizer* optimizer) {
  const std::shared_ptr<Context> engine = params::engine_of(context, parameter);
  const params::TrainingState* training = (engine ? *engine : context).find_training(parameter);
  return parameter.requires_grad() || (training && training->found_inf.has_seen_backward) ||
         (optimizer != nullptr && optimizer->state().count(compat::identity_of(parameter)) != 0);
}

template <class Predicate>
Weights take_if(Weights& weights, Predicate is_taken) {
  Weights taken, left;
  for (Weight& weight : weights) (is_taken(weight) ? taken : left).push_back(std::move(weight));
  weights = std::move(left);
  return taken;
}

}  // namespace

Weights take_frozen(Context& context, Weights& weights, const torch::optim::Optimizer* optimizer) {
  std::set<ViewKey> kept;
  for (const Weight& weight : weights) {
    if (!weight.is_parameter || has_learned(context, weight.tensor, optimizer))
      kept.insert(view_key(weight.tensor));
  }
  return take_if(weights, [&](const Weight& each) { return !kept.count(view_key(each.tensor)); });
}

Checksums checksums_of(Context& context, const Weights& frozen) {
  Checksums checksums;
  for (const Weight& weight : frozen) {
    const at::Tensor precise = precise_values(context, weight.tensor);
    const at::Tensor values = host_values({weight.name, precise, upcast(precise.scalar_type())});
    checksums[weight.name] = checksum_of(c10::str(values.sizes(), checksum_of(bytes_of(values))));
  }
  return checksums;
}

void pass_over_frozen(Context& context, Weights& weights, const Checksums& saved, bool strict) {
  const Weights frozen =
      take_if(weights, [&](const Weight& each) { return saved.count(each.name); });
  if (!strict) return;
  const Checksums here = checksums_of(context, frozen);
  std::vector<std::string> absent, different;
  for (const auto& [name, checksum] : saved) {
    const auto found = here.find(name);
    if (found == here.end()) {
      absent.push_back(name);
    } else if (found->second != checksum) {
      different.push_back(name);
    }
  }
  if (absent.empty() && different.empty()) return;
  refuse("it was saved without its frozen weights, and this model has others.",
         listing("with other values", different), listing("not in the model", absent),
         "\nLoad the base model that it was trained on first. To use this one all the same, set "
         "`strict` to false.");
}

}  // namespace mezzo::detail::checkpoint
