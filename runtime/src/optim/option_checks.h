#pragma once

#include <c10/util/StringUtil.h>
#include <torch/optim/optimizer.h>

#include <tuple>

#include "mezzo/error.h"

namespace mezzo::detail::optim {

/// Throws mezzo::Error, with the name of the optimizer, for options that it cannot use.
class OptionChecks {
 public:
  explicit OptionChecks(const char* optimizer) : optimizer_(optimizer) {}

  template <class Options>
  const Options& options_of(const torch::optim::OptimizerOptions& given) const {
    const auto* options = dynamic_cast<const Options*>(&given);
    if (options != nullptr) return *options;
    throw Error(c10::str(optimizer_, ": a parameter group has another optimizer's options."));
  }

  void at_least(const char* option, double value, double lowest) const {
    if (value >= lowest) return;
    throw Error(
        c10::str(optimizer_, ": ", option, " is ", value, ", and must be at least ", lowest, "."));
  }

  void betas(const std::tuple<double, double>& values) const {
    for (const double beta : {std::get<0>(values), std::get<1>(values)}) {
      if (beta >= 0 && beta < 1) continue;
      throw Error(
          c10::str(optimizer_, ": a beta is ", beta, ", and must be at least 0 and below 1."));
    }
  }

 private:
  const char* optimizer_;
};

}  // namespace mezzo::detail::optim
