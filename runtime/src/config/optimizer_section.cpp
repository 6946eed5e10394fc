#include <cmath>

#include "config/sections.h"

namespace mezzo::config {
namespace {

std::string optimizer_key(const char* name) { return std::string("optimizer.params.") + name; }

void read_adam_variant(Document& document, const std::string& type, Optimizer& optimizer) {
  const bool decouples_decay = document.flag(optimizer_key("adam_w_mode"), true);
  if (type == "AdamW" && !decouples_decay) {
    document.warn(optimizer_key("adam_w_mode"),
                  R"(has no effect on "AdamW"; L2 decay needs "Adam")");
  }
  optimizer.type = type == "AdamW" || decouples_decay ? OptimizerType::adamw : OptimizerType::adam;
  const bool is_torch_class = document.flag(optimizer_key("torch_adam"), false);
  if (is_torch_class && optimizer.type == OptimizerType::adamw) optimizer.weight_decay = 0.01;
  optimizer.amsgrad = document.flag(optimizer_key("amsgrad"), false);
  if (optimizer.amsgrad && !is_torch_class) {
    document.warn(optimizer_key("amsgrad"),
                  "mezzo applies it; DeepSpeed does only with torch_adam");
  }
}

/// Returns an optimizer of this type. `Optimizer` has AdamW's defaults, so this sets the others'.
Optimizer optimizer_defaults(Document& document, const std::string& type) {
  Optimizer optimizer;
  if (type == "SGD") {
    optimizer.type = OptimizerType::sgd;
  } else if (type == "Adagrad") {
    optimizer.type = OptimizerType::adagrad;
    optimizer.rate = 1e-2;
    optimizer.epsilon = 1e-10;
  } else if (type == "Lion") {
    optimizer.type = OptimizerType::lion;
  } else if (type == "Lamb") {
    optimizer.type = OptimizerType::lamb;
  } else {
    read_adam_variant(document, type, optimizer);
  }
  return optimizer;
}

/// The key table has already refused the keys that this type lacks.
void read_optimizer_parameters(Document& document, Optimizer& optimizer) {
  const auto number = [&](const char* name, double& field) {
    field = document.number(optimizer_key(name), field);
  };
  const auto flag = [&](const char* name, bool& field) {
    field = document.flag(optimizer_key(name), field);
  };
  number("lr", optimizer.rate);
  number("weight_decay", optimizer.weight_decay);
  number("eps", optimizer.epsilon);
  number("momentum", optimizer.momentum);
  number("dampening", optimizer.dampening);
  number("lr_decay", optimizer.rate_decay);
  number("initial_accumulator_value", optimizer.initial_accumulator);
  number("max_coeff", optimizer.max_coefficient);
  number("min_coeff", optimizer.min_coefficient);
  flag("bias_correction", optimizer.bias_correction);
  flag("nesterov", optimizer.nesterov);
  flag("eps_inside_sqrt", optimizer.epsilon_inside_sqrt);

  Value betas = Value::of_kind(Value::Kind::list);
  for (const double beta : optimizer.betas) betas.children.push_back(Value::of_number(beta));
  betas = document.value_or(optimizer_key("betas"), betas);
  optimizer.betas = {betas.children[0].number, betas.children[1].number};
}

}  // namespace

void read_optimizer(Document& document, const Context& context, Config& config) {
  const Value* clipping = document.find("gradient_clipping");
  if (clipping != nullptr && clipping->number > 0 && std::isfinite(clipping->number)) {
    config.gradient_clipping = clipping->number;
  }
  if (context.has_optimizer) {
    if (!document.is_absent("optimizer.type") || !document.is_absent("optimizer.params")) {
      document.warn("optimizer",
                    "ignored: the program's own optimizer wins, with its own settings");
    }
    return;
  }
  const std::string type = document.type_of("optimizer", optimizer_types());
  if (type.empty()) return;
  Optimizer& optimizer = config.optimizer.emplace(optimizer_defaults(document, type));
  read_optimizer_parameters(document, optimizer);
  if (optimizer.nesterov && (optimizer.momentum == 0 || optimizer.dampening != 0)) {
    document.fault(optimizer_key("nesterov"), "needs a momentum above 0, and no dampening");
  }
  if (optimizer.min_coefficient > optimizer.max_coefficient) {
    document.fault(optimizer_key("min_coeff"), show(optimizer.min_coefficient) +
                                                   " is above max_coeff, " +
                                                   show(optimizer.max_coefficient));
  }
}

}  // namespace mezzo::config
