#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"

using namespace clang;

namespace mezzo {

static bool isOutputArchive(const Expr *Expression) {
  return isOrDerivesFrom(classOf(Expression->getType()),
                         "torch::serialize::OutputArchive");
}

/// Whether all that the archive holds was put there by its own `write`, in
/// this function. A model or an optimizer has to be handed the archive.
static bool holdsOnlySingleValues(const VarDecl &Archive,
                                  FunctionFacts &Facts) {
  int OtherUses = 0;
  containsNode(Facts.Declaration->getBody(), [&](const Stmt &Node) {
    if (const auto *Name = dyn_cast<DeclRefExpr>(&Node))
      OtherUses += Name->getDecl() == &Archive;
    if (const auto *Call = dyn_cast<CXXMemberCallExpr>(&Node))
      OtherUses -= localNamedBy(receiverOf(*Call)) == &Archive &&
                   llvm::none_of(Call->arguments(), isOutputArchive);
    return false;
  });
  return OtherUses == 0 && Archive.getType()->isRecordType() &&
         Archive.getDeclContext() == Facts.Declaration;
}

void recordArchiveUse(Api Meaning, const CallExpr &Call,
                      const CallValues &Passed, FunctionFacts &Facts) {
  if (Meaning != Api::ArchiveWrite && Meaning != Api::ArchiveSaveTo)
    return;
  const VarDecl *Local =
      Facts.Declaration ? localNamedBy(receiverOf(Call)) : nullptr;
  Values Contents;
  if (Local)
    Contents.push_back({"contents of " + Facts.File.Index.valueOf(*Local)});
  if (Meaning == Api::ArchiveWrite) {
    if (Local)
      Facts.addFlow(Passed.Given, Contents.front().Name);
    return;
  }
  site::ArchiveFile Saved;
  Saved.MayHoldModel = !Local || !holdsOnlySingleValues(*Local, Facts);
  Facts.addRedirectable(Saved, Call, Contents);
}

} // namespace mezzo
