// mezzo-cast-input casts at each op that needs it, where there is no region.
#include "rewrites/checks/Wording.h"

namespace mezzo {

Finding describeCastInput(const Decision &Made, llvm::StringRef) {
  if (Made.What == Action::LowerOperand)
    return describeCast(Made, /*Lowers=*/true,
                        "this input may be fp32, but it meets 16-bit weights");
  return describeCast(
      Made, /*Lowers=*/false,
      Made.What == Action::UpcastModelResult
          ? "the result of '" + Made.Subject->calleeName() +
                "' is 16-bit, but the code outside expects fp32"
          : "this operand may be 16-bit, but its op needs fp32");
}

} // namespace mezzo
