// mezzo-checkpoint saves and loads weights as whole fp32 tensors.
#include "rewrites/checks/Wording.h"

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
