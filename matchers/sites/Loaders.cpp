#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

/// Empty for a base class, which may be any loader.
static std::string loaderTypeName(const CXXRecordDecl *Loader) {
  if (!isNamedAnyOf(Loader, {"StatelessDataLoader", "StatefulDataLoader"}))
    return "";
  return Loader->getASTContext()
      .getRecordType(Loader)
      .getCanonicalType()
      .getAsString();
}

/// Why mezzo::make_data_loader would not take this loader's parts, or empty.
static StringRef reasonAgainstSharding(const CXXRecordDecl *Loader) {
  if (!isNamedAnyOf(Loader, {"StatelessDataLoader"}))
    return "a stateful dataset picks its own batches";
  if (!Loader->hasDefinition())
    return "";
  const CXXRecordDecl *Request =
      classArgumentOf(classOf(Loader->bases_begin()->getType()), 2);
  const bool IsIndices = isOrDerivesFrom(Request, "std::vector") &&
                         isa<ClassTemplateSpecializationDecl>(Request) &&
                         Loader->getASTContext().hasSameType(
                             cast<ClassTemplateSpecializationDecl>(Request)
                                 ->getTemplateArgs()[0]
                                 .getAsType(),
                             Loader->getASTContext().getSizeType());
  return IsIndices ? "" : "its sampler gives no indices";
}

static const Site *recordLoader(Api Meaning, const CallExpr &Call,
                                const Values &Inputs, FunctionFacts &Facts) {
  const auto *Callee = dyn_cast<DeclRefExpr>(asWritten(Call.getCallee()));
  if (!Callee)
    return nullptr;
  const SourceRange Name(Callee->getBeginLoc(), Callee->getLocation());
  const CXXRecordDecl *Loader = classArgumentOf(classOf(Call.getType()), 0);
  site::Loader Made{loaderTypeName(Loader),
                    reasonAgainstSharding(Loader).str()};
  Made.IsSharded =
      Meaning == Api::MezzoLoader ||
      (isNamedAnyOf(Loader, {"StatelessDataLoader"}) &&
       isOrDerivesFrom(classArgumentOf(Loader, 1),
                       "torch::data::samplers::DistributedSampler"));
  Site &Added = Facts.add(std::move(Made), Name, Inputs);
  if (!Facts.File.Index.spelledSpan(Name))
    Added.Obstacle = InMacroBody;
  return &Added;
}

const Site *recordLoaderUse(Api Meaning, const CallExpr &Call,
                            const Values &Inputs, FunctionFacts &Facts) {
  switch (Meaning) {
  case Api::MakeLoader:
  case Api::MezzoLoader:
    return recordLoader(Meaning, Call, Inputs, Facts);
  case Api::BeginPass:
    return &Facts.add(site::LoaderBegin{loaderTypeName(
                          classOf(asWritten(receiverOf(Call))->getType()))},
                      Call.getSourceRange(), Inputs);
  case Api::ReadBatch:
    return &Facts.add(site::BatchRead(), Call.getSourceRange(), Inputs);
  case Api::MezzoRank:
    Facts.add(site::RankQuery(), Call.getSourceRange());
    return nullptr;
  default:
    return nullptr;
  }
}

} // namespace mezzo
