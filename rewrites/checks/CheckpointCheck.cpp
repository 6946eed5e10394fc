// mezzo-checkpoint redirects each save or load of a model, an optimizer or a
// parameter to mezzo, which stores whole fp32 tensors from one rank.
//
// Finds:   matchers/sites/WeightUses.cpp: recordCheckpoint
//          matchers/sites/Archives.cpp: recordArchiveUse
// Decides: rewrites/plan/WeightPlanner.cpp: planCheckpoint
#include "rewrites/checks/Describe.h"

namespace mezzo {

Finding describeCheckpoint(const Decision &Made, llvm::StringRef) {
  if (Made.What == Action::SaveOnOneRank)
    return {&Made, "every rank would write this checkpoint; call 'mezzo::save'",
            redirectCall(*Made.Subject, "mezzo::save")};
  const std::string Function =
      "mezzo::" + Made.Subject->get<site::Checkpoint>().MezzoFunction;
  return {
      &Made,
      "a checkpoint must hold fp32 weights, however they are stored; call '" +
          Function + "'",
      redirectCall(*Made.Subject, Function)};
}

} // namespace mezzo
