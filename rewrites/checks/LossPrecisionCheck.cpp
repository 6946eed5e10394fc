// mezzo-loss-precision puts an fp32 island around each loss that is computed in
// a region. A loss is one of LibTorch's, or a reduction to one number that
// feeds a backward call and no layer.
//
// Finds:   matchers/sites/LibraryCalls.cpp: recordLoss
//          matchers/sites/Losses.cpp: isScalarLoss
// Decides: rewrites/plan/IslandPlanner.cpp: keepLosses
#include "rewrites/checks/Describe.h"

namespace mezzo {

Finding describeLossPrecision(const Decision &Made, llvm::StringRef) {
  if (Made.What == Action::ReturnToRegion)
    return describeReturnToRegion(Made);
  return {&Made,
          std::string(Made.What == Action::KeepLoss ? "this loss"
                                                    : "this term of a loss") +
              " is computed in a 16-bit region; wrap it in 'mezzo::fp32'",
          wrapInLambda(*Made.Subject, "mezzo::fp32")};
}

} // namespace mezzo
