#pragma once

#include "matchers/sites/GradientUses.h"
#include "matchers/sites/OwnScales.h"

namespace mezzo {

/// States the facts that follow from one function's calls into LibTorch and
/// mezzo.
class LibraryCalls {
public:
  explicit LibraryCalls(FunctionFacts &Facts)
      : Facts(Facts), File(Facts.File), Gradients(Facts), Scales(Facts) {}

  /// Returns where the call's result comes from.
  Values record(const clang::CallExpr &Call, const CallValues &Passed);
  void record(const clang::CXXConstructExpr &Construction,
              const Values &Inputs);

  /// Adds what only the function as a whole can show.
  void finish(llvm::ArrayRef<const clang::Stmt *> Code) {
    Gradients.finish();
    Scales.finish(Code);
  }

private:
  const Site *recordModelCall(Api Meaning, const clang::CallExpr &Call,
                              const Values &Inputs);
  const Site *recordHint(OpKind Op, const clang::CallExpr &Call,
                         const Values &Inputs);
  const Site *recordTraining(Api Meaning, const clang::CallExpr &Call,
                             const Values &Inputs);
  void recordStep(const clang::CallExpr &Call);

  FunctionFacts &Facts;
  UnitContext &File;
  GradientUses Gradients;
  OwnScales Scales;
};

} // namespace mezzo
