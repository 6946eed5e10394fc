// The optimizers whose options and state are stored by name. The names are part of the format.
#pragma once

#include <torch/optim/optimizer.h>

#include <cstdint>
#include <memory>
#include <variant>
#include <vector>

namespace mezzo::detail::checkpoint {

struct Field {
  const char* name;
  std::variant<bool*, int64_t*, double*, at::Tensor*> place;
  /// A tensor that only some options call for.
  bool is_optional = false;
};
using Fields = std::vector<Field>;

struct OptimizerKind {
  const char* name;
  /// False for a subclass, which may keep more than the fields that have names.
  bool (*is_stock)(const torch::optim::Optimizer&);
  /// These two return no fields for an object of another kind.
  Fields (*options_fields)(torch::optim::OptimizerOptions&);
  Fields (*state_fields)(torch::optim::OptimizerParamState&);
  std::unique_ptr<torch::optim::OptimizerParamState> (*new_state)();
};

/// Returns the kind that all of the optimizer's options and states have, or null.
const OptimizerKind* kind_of(const torch::optim::Optimizer& optimizer);

}  // namespace mezzo::detail::checkpoint
