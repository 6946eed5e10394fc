#pragma once

#include "rewrites/edits/Findings.h"
#include "rewrites/plan/Plan.h"

namespace mezzo {

enum class Delivery { Proposed, Written, Copied };

/// What was converted, or would be, what stays in fp32, and why.
void printSummary(llvm::raw_ostream &Out, const Plan &Planned,
                  llvm::ArrayRef<Finding> Findings, SourceTexts &Texts,
                  Delivery How);

} // namespace mezzo
