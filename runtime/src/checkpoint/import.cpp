#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_complex.h>

#include <algorithm>
#include <optional>

#include "audit/path_redirection.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/checksum.h"
#include "checkpoint/frozen.h"
#include "checkpoint/named_weights.h"
#include "checkpoint/refusal.h"
#include "checkpoint/weight_source.h"
#include "distributed/collectives.h"
#include "torch_compat/plain_ops.h"
#include "zero/state_sync.h"

namespace mezzo::detail::checkpoint {
namespace {

using Entry = WeightSource::Entry;

/// Undoes what an export does to a complex type that safetensors lacks.
at::Tensor in_kind_of(const at::Tensor& target, const at::Tensor& values) {
  const bool is_paired = target.is_complex() && values.is_floating_point() &&
                         values.dim() == target.dim() + 1 && values.size(-1) == 2;
  return is_paired ? at::view_as_complex(values) : values;
}

std::string checksum_of_entry(const Entry& entry) {
  const at::Tensor values = entry.read();
  return checksum_of(bytes_of(values));
}

/// Which tensor of the source fills which weight. Making it changes nothing.
struct ImportPlan {
  ImportPlan(Context& context, Weights weights, const WeightSource& source, bool strict);

  std::vector<std::pair<Weight, Entry>> writes;
  UnmatchedNames unmatched;
};

ImportPlan::ImportPlan(Context& context, Weights weights, const WeightSource& source, bool strict) {
  pass_over_frozen(context, weights, source.frozen(), strict);
  std::map<std::string, Entry> unused = source.entries();
  std::map<ViewKey, size_t> first_writes;
  std::vector<std::string> misshaped, untied;
  Weights absent;
  for (const Weight& weight : weights) {
    const at::Tensor& target = weight.tensor;
    if (target.is_meta()) refuse("'", weight.name, "' is a meta tensor, and cannot take values.");
    const auto found = unused.extract(weight.name);
    if (!found) {
      absent.push_back(weight);
      continue;
    }
    const Entry& entry = found.mapped();
    const at::Tensor form = in_kind_of(
        target,
        at::empty(entry.place.shape, at::TensorOptions(entry.place.type).device(c10::kMeta)));
    if (!can_fill(target, form)) {
      misshaped.push_back(c10::str(weight.name, " (", type_and_shape(form), " in the file, ",
                                   type_and_shape(target), " here)"));
    }
    const auto [first, is_new] = first_writes.emplace(view_key(target), writes.size());
    if (is_new) {
      writes.emplace_back(weight, entry);
    } else if (const auto& other = writes[first->second];
               checksum_of_entry(other.second) != checksum_of_entry(entry)) {
      untied.push_back(other.first.name + " and " + weight.name);
    }
  }
  // Hugging Face stores a tied weight under only one of its names.
  for (const Weight& weight : absent) {
    if (first_writes.count(view_key(weight.tensor)) == 0)
      unmatched.missing.push_back(unescaped(weight.name));
  }
  for (const auto& each : unused) unmatched.extra.push_back(unescaped(each.first));

  const std::string clashes = listing("of another shape or type", misshaped) +
                              listing("tied here, but different in the file", untied);
  const std::string gaps = listing("missing from the file", unmatched.missing) +
                           listing("extra in the file", unmatched.extra);
  if (!gaps.empty() && writes.empty()) refuse("it has none of the model's names.", gaps);
  if (!clashes.empty()) refuse("it is for another model.", strict ? gaps : "", clashes);
  if (strict && !gaps.empty()) {
    refuse("it is for another model.", gaps,
           "\nTo load the tensors that both have, set SafetensorsOptions::strict to false.");
  }
}

}  // namespace

UnmatchedNames load_safetensors(Context& context, const torch::nn::Module& model,
                                const std::string& path, const SafetensorsOptions& options) {
  constexpr const char* kActivity = "is in mezzo::load_safetensors";
  const std::string action = "load the weights in '" + path + "'";
  const compat::PlainOps plain;
  const Weights weights = weights_of_model(model);
  std::optional<ImportPlan> plan;
  const auto prepare = [&] {
    attempt(action, [&] {
      plan.emplace(context, weights, WeightSource(audit::path_to_read(context, path)),
                   options.strict);
    });
  };
  const auto is_joint = [&](const Weight& each) {
    return context.params.find_distributed(each.tensor) != nullptr;
  };
  if (std::any_of(weights.begin(), weights.end(), is_joint)) {
    // This also waits for a rank that is still writing the file.
    zero::sync_state(context, kActivity);
    distributed::succeed_or_fail_together(context, kActivity, prepare);
  } else {
    prepare();
  }
  attempt(action, [&] {
    Weights targets;
    for (const auto& write : plan->writes) targets.push_back(write.first);
    overwrite_weights(context, targets, [&](size_t i) {
      const at::Tensor& target = targets[i].tensor;
      at::Tensor values = in_kind_of(target, plan->writes[i].second.read());
      if (target.layout() == c10::kStrided) return values;
      return in_sparse_layout_of(target, values.to(target.scalar_type()).to_sparse());
    });
  });
  return std::move(plan->unmatched);
}

}  // namespace mezzo::detail::checkpoint
