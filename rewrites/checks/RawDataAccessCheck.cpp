// mezzo-raw-data-access gives fp32 to code in a region that reads a tensor's
// memory, by upcasting the nearest layer or product upstream. A custom autograd
// function, or another library's function that may read memory, also gets an
// fp32 island.
//
// Finds:   matchers/sites/Hazards.cpp: recordHazards
//          matchers/sites/ForeignCalls.cpp: recordForeignCall
// Decides: rewrites/plan/Fp32Needs.cpp: planUpcasts
//          rewrites/plan/IslandPlanner.cpp: run
#include "rewrites/checks/Describe.h"

namespace mezzo {

Finding describeRawDataAccess(const Decision &Made, llvm::StringRef Source) {
  if (Made.What == Action::ReturnToRegion)
    return describeReturnToRegion(Made);
  if (Made.What == Action::KeepCustomFunction &&
      Made.Subject->has(&site::CustomFunction::IsForeign))
    return {&Made,
            Made.Subject->get<site::CustomFunction>().Reason +
                "; wrap it in 'mezzo::fp32'",
            wrapInRegion(*Made.Subject, "mezzo::fp32")};
  if (Made.What == Action::KeepCustomFunction)
    return {&Made,
            "this custom autograd function's backward runs outside any region, "
            "so its forward must too; wrap it in 'mezzo::fp32'",
            wrapInRegion(*Made.Subject, "mezzo::fp32")};
  return describeUpcast(Made, Source, "it reaches code that takes it for fp32");
}

} // namespace mezzo
