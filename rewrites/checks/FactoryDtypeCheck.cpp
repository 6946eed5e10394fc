// mezzo-factory-dtype lowers a tensor from `zeros`, `ones` or the like that
// would promote a model's activations to fp32. It acts only with explicit
// casts, and only if that saves a cast at a later layer.
//
// Finds:   matchers/sites/LibraryCalls.cpp: recordHint
// Decides: rewrites/plan/CastTracer.cpp: lower
//          rewrites/plan/CastPlanner.cpp: lowerFactories
#include "rewrites/checks/Describe.h"

namespace mezzo {

Finding describeFactoryDtype(const Decision &Made, llvm::StringRef) {
  return describeCast(
      Made, /*Lowers=*/true,
      "this fp32 tensor promotes the activations that a 16-bit layer reads");
}

} // namespace mezzo
