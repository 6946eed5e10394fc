#pragma once

#include "matchers/sites/FunctionFacts.h"

#include <set>

namespace mezzo {

/// Follows what one function does with `.grad()`, to find the gradients that no
/// optimizer step guards: an input's, and those of weights updated by hand.
class GradientUses {
public:
  explicit GradientUses(FunctionFacts &Facts)
      : Facts(Facts), File(Facts.File) {}

  void note(Api Meaning, const clang::CallExpr &Call, const CallValues &Passed);

  /// Adds the sites that only the function as a whole can show.
  void finish();

private:
  struct Use {
    std::string Tensor;
    clang::SourceRange Where;
  };

  struct Change : Use {
    bool IsUpdate = false;
    CallValues Passed;
  };

  void noteRead(const clang::CallExpr &Read, const clang::Expr &Tensor);
  bool isUpdate(const clang::CallExpr &Call) const;
  /// Tells apart the tensors that one function names.
  std::string keyOf(const clang::Expr *Tensor) const;
  Site *unsteppedBackwardBefore(const Span &Read) const;

  FunctionFacts &Facts;
  UnitContext &File;
  std::vector<Use> Reads;
  std::vector<Change> Changes;
  /// Tensors that are differentiable, but no parameters of a module.
  std::set<std::string> Inputs;
};

} // namespace mezzo
