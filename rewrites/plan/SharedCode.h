// Two programs may run the same source text, as in a shared header. An edit
// there must suit both.
#pragma once

#include "rewrites/plan/Plan.h"
#include "rewrites/program/ModelAnalysis.h"
#include "llvm/ADT/IntEqClasses.h"

#include <deque>

namespace mezzo {

struct ProgramPlan {
  explicit ProgramPlan(Program Linked)
      : Whole(std::move(Linked)), Models(Whole) {}

  auto edits() const {
    return llvm::make_filter_range(Decisions, [](const Decision &Made) {
      return mezzo::edits(Made.What);
    });
  }

  Program Whole;
  ModelAnalysis Models;
  /// No veto changes these, so they are found once.
  std::vector<Decision> Mismatches;
  std::vector<Decision> Decisions;
  OtherFiles Needs = OtherFiles::None;
  /// Whether it may be converted at all.
  bool IsEligible = false;
  bool StaysFp32 = false;
};

/// Vetoes each edit that another program cannot live with. In `Groups` it joins
/// the indices of programs that edit one file, or run each other's edits.
void reconcile(const std::deque<ProgramPlan> &Programs, Vetoes &Vetoed,
               llvm::IntEqClasses &Groups);

} // namespace mezzo
