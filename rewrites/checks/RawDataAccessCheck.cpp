// mezzo-raw-data-access gives fp32 to pointers, accessors and custom functions.
#include "rewrites/checks/Wording.h"

namespace mezzo {

Finding describeRawDataAccess(const Decision &Made, llvm::StringRef Source) {
  if (Made.What == Action::ReturnToRegion)
    return describeReturnToRegion(Made);
  if (Made.What == Action::KeepCustomFunction)
    return {&Made,
            "this custom autograd function's backward runs outside any region, "
            "so its forward must too; wrap it in 'mezzo::fp32'",
            wrapInLambda(*Made.Subject, "mezzo::fp32")};
  return describeUpcast(Made, Source, "it reaches code that takes it for fp32");
}

} // namespace mezzo
