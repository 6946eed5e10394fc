// Models that are made of plain tensors and functions, with no nn::Module.
#pragma once

#include "rewrites/program/FlowGraph.h"

namespace mezzo {

struct PlainModels {
  PlainModels(const CallGraph &Calls, const FlowGraph &Flows);

  /// The products that apply a weight to something else, as a layer does.
  llvm::DenseSet<const Site *> Products;
  /// The functions that run those, and no module, loader or training.
  FunctionSet Functions;
};

} // namespace mezzo
