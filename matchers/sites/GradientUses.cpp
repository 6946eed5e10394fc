#include "matchers/sites/GradientUses.h"

#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"

using namespace clang;

namespace mezzo {

static bool calls(const Stmt *Root, Api Meaning, TorchApi &Torch) {
  return containsNode(Root, [&](const Stmt &Node) {
    return Torch.ofCall(dyn_cast<Expr>(&Node)) == Meaning;
  });
}

std::string GradientUses::keyOf(const Expr *Tensor) const {
  Tensor = asWritten(Tensor);
  if (const auto *Call = dyn_cast<CXXMemberCallExpr>(Tensor);
      Call && isNamedAnyOf(Call->getDirectCallee(), {"data", "detach"}))
    return keyOf(Call->getImplicitObjectArgument());
  std::string Key;
  containsNode(Tensor, [&](const Stmt &Node) {
    if (const auto *Name = dyn_cast<DeclRefExpr>(&Node))
      Key += File.Index.valueOf(*Name->getDecl());
    else if (const auto *Member = dyn_cast<MemberExpr>(&Node))
      Key += File.Index.valueOf(*Member->getMemberDecl());
    return false;
  });
  return Key;
}

void GradientUses::noteRead(const CallExpr &Read, const Expr &Tensor) {
  const auto *Member =
      dyn_cast_or_null<MemberExpr>(Facts.parentSkipping<ImplicitCastExpr>());
  if (Member &&
      isNamedAnyOf(Member->getMemberDecl(), {"defined", "zero_", "reset"}))
    return;
  Reads.push_back({keyOf(&Tensor), Read.getSourceRange()});

  const auto *Name = dyn_cast<DeclRefExpr>(asWritten(&Tensor));
  const VarDecl *Local = localNamedBy(&Tensor);
  if ((Name && isa<ParmVarDecl>(Name->getDecl())) ||
      (Local && calls(Local->getInit(), Api::RequireGradient, File.Torch)))
    Inputs.insert(Reads.back().Tensor);
}

bool GradientUses::isUpdate(const CallExpr &Call) const {
  const auto *Operator = dyn_cast<CXXOperatorCallExpr>(&Call);
  if (!Operator)
    return isNamedAnyOf(
        Call.getDirectCallee(),
        {"sub_", "add_", "addcdiv_", "addcmul_", "copy_", "set_data"});
  if (Operator->getOperator() == OO_Equal)
    return calls(Call.getArg(1), Api::ReadGradient, File.Torch);
  return Operator->getOperator() == OO_MinusEqual ||
         Operator->getOperator() == OO_PlusEqual;
}

void GradientUses::note(Api Meaning, const CallExpr &Call,
                        const CallValues &Passed) {
  const Expr *Receiver = receiverOf(Call);
  if (!Receiver || !isTensor(Receiver->getType()))
    return;
  if (Meaning == Api::RequireGradient)
    Inputs.insert(keyOf(Receiver));
  else if (Meaning == Api::ReadGradient)
    noteRead(Call, *Receiver);
  else if (isUpdate(Call) || (changesInPlace(Call) && opKindOf(Call, File)))
    Changes.push_back(
        {{keyOf(Receiver), Call.getSourceRange()}, isUpdate(Call), Passed});
}

/// The last backward call before `Read`. Null if a step comes between it and
/// the next backward call.
Site *GradientUses::unsteppedBackwardBefore(const Span &Read) const {
  Site *Backward = nullptr;
  for (Site &Found : Facts.Sites) {
    if (Found.is<site::Step>())
      Backward = nullptr;
    if (!Found.is<site::Backward>())
      continue;
    if (Found.Where.Begin > Read.Begin)
      break;
    Backward = &Found;
  }
  return Backward;
}

void GradientUses::finish() {
  std::set<std::string> Trained;
  for (const Use &Read : Reads) {
    // Saliency maps and adversarial examples have no step to skip on overflow.
    Site *Backward =
        Inputs.count(Read.Tensor)
            ? unsteppedBackwardBefore(File.Index.spanOf(Read.Where))
            : nullptr;
    if (!Backward)
      Trained.insert(Read.Tensor);
    else
      Backward->get<site::Backward>().IsForInput = true;
  }
  for (const Change &Each : Changes) {
    if (Each.IsUpdate && Trained.count(Each.Tensor)) {
      Facts.add(site::ManualUpdate(), Each.Where);
    } else if (!Each.Passed.Given.empty() &&
               (Trained.count(Each.Tensor) ||
                llvm::none_of(Reads, [&](const Use &Read) {
                  return Read.Tensor == Each.Tensor;
                }))) {
      // Only the whole program shows whether these are a weight and a gradient.
      Facts.add(site::Write(), Each.Where, Each.Passed.Object);
      Facts.add(site::WrittenValue(), Each.Where, Each.Passed.Given);
    }
  }
}

} // namespace mezzo
