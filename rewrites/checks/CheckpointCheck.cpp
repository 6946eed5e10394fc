// mezzo-checkpoint redirects each save or load of a model, an optimizer or a
// parameter to mezzo, which stores whole fp32 tensors from one rank. That rank
// alone may then rename or remove the file.
//
// Finds:   matchers/sites/WeightUses.cpp: recordCheckpoint
//          matchers/sites/Archives.cpp: recordArchiveUse
// Decides: rewrites/plan/WeightPlanner.cpp: planCheckpoint
//          rewrites/plan/FilePlanner.cpp: run
#include "rewrites/checks/Describe.h"

namespace mezzo {

Finding describeCheckpoint(const Decision &Made, llvm::StringRef) {
  if (Made.What != Action::ConvertCheckpoint)
    return describeFileUse(Made);
  const auto &Call = Made.Subject->get<site::Checkpoint>();
  const std::string Function = "mezzo::" + Call.MezzoFunction;
  return {
      &Made,
      "a checkpoint must hold fp32 weights, however they are stored; call '" +
          Function + "'",
      Call.Arguments.empty()
          ? redirectCall(*Made.Subject, Function)
          : Edits{
                replace(*Made.Subject, Function + "(" + Call.Arguments + ")")}};
}

} // namespace mezzo
