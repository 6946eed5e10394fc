#include "matchers/terms/TermBuilder.h"
#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

Term TermBuilder::exampleOf(const CXXRecordDecl *Dataset, bool IsStacked) {
  const auto Argument = [&](unsigned Index) {
    return classArgumentOf(Dataset, Index);
  };
  if (isNamedAnyOf(Dataset, {"StatelessDataLoader"}) && isInTorch(*Dataset))
    return exampleOf(Argument(0), IsStacked);
  if (isNamedAnyOf(Dataset, {"MapDataset"}) && isInTorch(*Dataset)) {
    const bool Stacks =
        isOrDerivesFrom(Argument(1), "torch::data::transforms::Stack");
    // Its statistics are fp32, so fp32 images stay as they are.
    const bool Normalises =
        isOrDerivesFrom(Argument(1), "torch::data::transforms::Normalize") &&
        isOrDerivesFrom(Argument(0), "torch::data::datasets::MNIST");
    return Stacks || Normalises ? exampleOf(Argument(0), IsStacked || Stacks)
                                : Term();
  }
  if (!IsStacked || !Dataset || !Dataset->hasDefinition())
    return {};
  if (isInTorch(*Dataset) && isNamedAnyOf(Dataset, {"MNIST"})) {
    Term Example =
        makeTerm(TermKind::Aggregate, {typeTerm("Float"), typeTerm("Long")});
    Example.Operands[0].Key = "0";
    Example.Operands[1].Key = "1";
    return Example;
  }
  for (const CXXMethodDecl *Method : Dataset->getDefinition()->methods())
    if (isNamedAnyOf(Method, {"get"}) &&
        Method->size_overridden_methods() > 0 && File.Index.isProject(*Method))
      return makeTerm(TermKind::Call, Term(), File.Index.idOf(*Method));
  return {};
}

} // namespace mezzo
