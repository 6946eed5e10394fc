#include "matchers/LibraryCalls.h"

#include "matchers/Expressions.h"
#include "matchers/Hazards.h"
#include "matchers/Losses.h"

using namespace clang;

namespace mezzo {

/// `Linear` for LinearImpl::forward.
static std::string layerName(const FunctionDecl &Forward) {
  StringRef Name = cast<CXXMethodDecl>(Forward).getParent()->getName();
  Name.consume_back("Impl");
  Name.consume_back("ImplBase");
  return Name.str();
}

static bool buildsOptimizer(const CallExpr &Call, TypeContents &Types) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  const Expr *Receiver = receiverOf(Call);
  return Types.holdsOptimizer((Receiver ? *Receiver : Call).getType()) &&
         isNamedAnyOf(Callee, {"make_unique", "make_shared", "emplace",
                               "emplace_back", "add_param_group"});
}

void LibraryCalls::addReason(SiteKind Kind, const Expr &Where,
                             std::string Reason) {
  Facts.add(Kind, Where.getSourceRange()).Reason = std::move(Reason);
}

const Site *LibraryCalls::record(const CallExpr &Call, const Values &Inputs) {
  const Api Meaning = File.Torch.ofCall(&Call);
  recordHazards(Meaning, Call, Inputs, Facts);
  recordTraining(Meaning, Call, Inputs);
  Gradients.note(Meaning, Call);
  if (buildsOptimizer(Call, File.Types))
    Facts.add(SiteKind::Optimizer, Call.getSourceRange(), Inputs);
  if (const Site *Loss = recordLoss(Call, Inputs))
    return Loss;
  return recordModelCall(Meaning, Call, Inputs);
}

void LibraryCalls::record(const CXXConstructExpr &Construction,
                          const Values &Inputs) {
  if (isOptimizer(Construction.getConstructor()->getParent()))
    Facts.add(SiteKind::Optimizer, Construction.getSourceRange(), Inputs);
  const Api Meaning = File.Torch.of(Construction.getConstructor());
  if (Meaning == Api::Threads)
    recordThreads(Construction, Facts);
  if (Meaning != Api::MezzoRegion && Meaning != Api::MezzoIsland)
    return;
  // A guard lasts to the end of its block.
  const auto Block = llvm::find_if(llvm::reverse(Facts.Ancestors),
                                   llvm::IsaPred<CompoundStmt>);
  if (Block != Facts.Ancestors.rend())
    Facts.add(Meaning == Api::MezzoRegion ? SiteKind::Region : SiteKind::Island,
              {Construction.getBeginLoc(), (*Block)->getEndLoc()});
}

const Site *LibraryCalls::recordModelCall(Api Meaning, const CallExpr &Call,
                                          const Values &Inputs) {
  const FunctionDecl *Callee = calleeOf(Call);
  const auto *Method = dyn_cast_or_null<CXXMethodDecl>(Callee);
  // A module from another library is as opaque as one of LibTorch's.
  if (Meaning == Api::None && isNamedAnyOf(Method, {"forward"}) &&
      isModule(Method->getParent()) &&
      !StringRef(Method->getQualifiedNameAsString()).starts_with("torch::"))
    Meaning = Api::Layer;

  switch (Meaning) {
  case Api::Layer:
  case Api::Container:
  case Api::ScriptedModule: {
    Site &Added = Facts.addWrappable(
        Meaning == Api::Container ? SiteKind::Container : SiteKind::Layer, Call,
        Inputs);
    Added.Name =
        Meaning == Api::ScriptedModule ? "jit::Module" : layerName(*Callee);
    if (Meaning == Api::ScriptedModule)
      Added.Obstacle = "it runs a scripted module, which mezzo cannot read";
    return &Added;
  }
  case Api::Product: {
    Site &Added = Facts.addWrappable(SiteKind::Product, Call, Inputs);
    Added.Name = Callee->getNameAsString();
    const auto IsFp32 = [&](const Expr *Operand) {
      return isDeliberatelyFp32(Operand, File.Torch);
    };
    Added.WantsFp32 =
        IsFp32(receiverOf(Call)) || llvm::any_of(Call.arguments(), IsFp32);
    return &Added;
  }
  case Api::Parameters: {
    const auto *Member = dyn_cast<CXXMemberCallExpr>(&Call);
    if (!Member)
      return nullptr;
    Site &Added = Facts.add(SiteKind::Parameters, Call.getSourceRange());
    describeModelUse(*Member, Facts.Ancestors, Facts.Declaration, File, Added);
    Facts.Result.ReadsModuleTensors = true;
    return &Added;
  }
  case Api::MezzoRegion:
  case Api::MezzoIsland:
    return &Facts.add(Meaning == Api::MezzoRegion ? SiteKind::Region
                                                  : SiteKind::Island,
                      Call.getSourceRange(), Inputs);
  case Api::MezzoAttach:
    Facts.add(SiteKind::Attach, Call.getSourceRange()).Name =
        File.Index.textOf(Call.getArg(0)->getSourceRange());
    return nullptr;
  default:
    return nullptr;
  }
}

const Site *LibraryCalls::recordLoss(const CallExpr &Call,
                                     const Values &Inputs) {
  if (!Facts.Declaration || !isScalarLoss(&Call, File.Torch))
    return nullptr;
  const bool IsLibraryLoss = containsNode(&Call, [&](const Stmt &Node) {
    return File.Torch.ofCall(dyn_cast<Expr>(&Node)) == Api::Loss;
  });
  const auto Terms = termsOf(Call, *Facts.Declaration->getBody());
  if (!IsLibraryLoss && Terms.empty() && !hasLowArithmetic(&Call))
    return nullptr;
  const Site &Loss = Facts.addWrappable(IsLibraryLoss ? SiteKind::LibraryLoss
                                                      : SiteKind::Reduction,
                                        Call, Inputs);
  // A library loss reads predictions, which belong to the model.
  if (!IsLibraryLoss)
    for (const Expr *Term : Terms)
      Facts.addWrappable(SiteKind::LossTerm, *Term, {}).Callee = Loss.value();
  return &Loss;
}

void LibraryCalls::recordTraining(Api Meaning, const CallExpr &Call,
                                  const Values &Inputs) {
  const SourceRange Range = Call.getSourceRange();
  switch (Meaning) {
  case Api::Backward:
    describeCallSyntax(Call, File,
                       Facts.add(SiteKind::Backward, Range, Inputs));
    break;
  case Api::ClipNorm: {
    Site &Clip = Facts.add(SiteKind::Clip, Range);
    describeCallSyntax(Call, File, Clip);
    Clip.Syntax.ResultIsUsed = isResultUsed(Call, Facts.Ancestors);
    break;
  }
  case Api::Step:
    recordStep(Call);
    break;
  case Api::MezzoBackward:
    Facts.add(SiteKind::Backward, Range, Inputs).IsConverted = true;
    break;
  case Api::MezzoClip:
    Facts.add(SiteKind::Clip, Range).IsConverted = true;
    break;
  case Api::MezzoStep:
    Facts.add(SiteKind::Step, Range).IsConverted = true;
    break;
  case Api::AutogradGrad:
    Facts.add(SiteKind::Derivative, Range, Inputs);
    break;
  case Api::RegisterHook:
    addReason(SiteKind::Caution, Call,
              "this hook runs inside backward: it gets true-scale gradients, "
              "but they may be infinite in a step that is then skipped");
    [[fallthrough]];
  case Api::RetainGradient:
    Facts.add(SiteKind::Probe, Range, Inputs);
    break;
  case Api::AutogradApply:
    addReason(SiteKind::Caution, Call,
              "under fp16 this function's backward gets scaled gradients, so "
              "it must not clip them or compare them with constants");
    break;
  default:
    break;
  }
}

void LibraryCalls::recordStep(const CallExpr &Call) {
  Site &Step = Facts.add(SiteKind::Step, Call.getSourceRange());
  describeCallSyntax(Call, File, Step);
  const Expr *Closure = Call.getArg(0)->IgnoreUnlessSpelledInSource();
  const bool HasClosure =
      Step.Syntax.HasArguments && !isa<CXXNullPtrLiteralExpr>(Closure) &&
      File.Index.textOf(Call.getArg(0)->getSourceRange()) != "{}";
  if (HasClosure)
    Step.Obstacle = "it takes a closure, which mezzo::step cannot run again "
                    "after an overflow";
  else if (isResultUsed(Call, Facts.Ancestors))
    Step.Obstacle = "its result is used, and mezzo::step returns another type";
}

} // namespace mezzo
