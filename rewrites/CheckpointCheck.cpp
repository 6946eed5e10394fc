// mezzo-checkpoint saves and loads weights as whole fp32 tensors.
#include "rewrites/Wording.h"

namespace mezzo {

Finding describeCheckpoint(const Decision &Made, llvm::StringRef) {
  const std::string Function = "mezzo::" + Made.Subject->Name;
  return {
      &Made,
      "a checkpoint must hold fp32 weights, however they are stored; call '" +
          Function + "'",
      redirectCall(*Made.Subject, Function)};
}

} // namespace mezzo
