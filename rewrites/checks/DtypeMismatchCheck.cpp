// mezzo-dtype-mismatch reports an op that needs operands of one type, and is
// certain to get two. If mezzo-cast-input is off, it makes that check's fixes
// for such a program.
//
// Finds:   matchers/terms/OpTerms.cpp: libraryCall
// Decides: rewrites/plan/Mismatches.cpp: inspect, mustAgree
#include "rewrites/checks/Describe.h"

namespace mezzo {

Finding describeDtypeMismatch(const Decision &Made, llvm::StringRef Source) {
  return describeCastInput(Made, Source);
}

} // namespace mezzo
