// mezzo-cast-input does with explicit casts what a region does at run time. It
// lowers each operand that may be fp32 and meets 16-bit weights, and upcasts
// each that may be 16-bit and feeds an op that needs fp32. Where types cannot
// be traced, the region stays.
//
// Finds:   matchers/sites/Operands.cpp: recordOperands
// Decides: rewrites/plan/CastTracer.cpp: inspect, inspectLayer
//          rewrites/plan/CastPlanner.cpp: refuseEntries
#include "rewrites/checks/Describe.h"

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
