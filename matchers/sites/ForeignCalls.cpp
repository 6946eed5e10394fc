#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"

using namespace clang;

namespace mezzo {
namespace {

/// Looks through a foreign function, and those that it calls, for some call.
class ForeignSearch {
public:
  using CallFilter = llvm::function_ref<bool(const CallExpr &)>;
  using FunctionFilter = llvm::function_ref<bool(const FunctionDecl &)>;

  /// `IsSuspect` judges the functions whose bodies are not in sight.
  ForeignSearch(UnitContext &File, CallFilter IsSought,
                FunctionFilter IsSuspect)
      : File(File), IsSought(IsSought), IsSuspect(IsSuspect) {}

  bool finds(const FunctionDecl *Callee) {
    if (!Callee || Callee->isDefaulted() || !File.Index.isForeign(*Callee) ||
        !handlesTensors(*Callee, File.Types) ||
        !Seen.insert(Callee->getCanonicalDecl()).second)
      return false;
    const FunctionDecl *Definition = nullptr;
    const Stmt *Body = Callee->getBody(Definition);
    if (!Body)
      return IsSuspect(*Callee);
    const auto *Constructor = dyn_cast<CXXConstructorDecl>(Definition);
    return findsIn(Body) ||
           (Constructor &&
            llvm::any_of(Constructor->inits(), [&](const auto *Initialiser) {
              return findsIn(Initialiser->getInit());
            }));
  }

private:
  bool findsIn(const Stmt *Root) {
    return containsNode(Root, [&](const Stmt &Node) {
      if (const auto *Built = dyn_cast<CXXConstructExpr>(&Node))
        return finds(Built->getConstructor());
      const auto *Call = dyn_cast<CallExpr>(&Node);
      return Call && (IsSought(*Call) || finds(calleeOf(*Call)));
    });
  }

  UnitContext &File;
  const CallFilter IsSought;
  const FunctionFilter IsSuspect;
  llvm::DenseSet<const FunctionDecl *> Seen;
};

} // namespace

/// Python's code may do anything with a tensor, and its own ops must not fall
/// under a region's rules.
static bool entersPython(const FunctionDecl *Callee, UnitContext &File) {
  const auto HoldsTensors = [&](const ParmVarDecl *Each) {
    return File.Types.holdsTensors(Each->getType());
  };
  return Callee && File.Index.isForeign(*Callee) &&
         StringRef(Callee->getQualifiedNameAsString())
             .starts_with("pybind11::") &&
         (Callee->getOverloadedOperator() == OO_Call ||
          llvm::any_of(Callee->parameters(), HoldsTensors));
}

static bool mayUseMemory(const FunctionDecl *Callee, UnitContext &File) {
  if (entersPython(Callee, File))
    return true;
  return ForeignSearch(
             File,
             [&](const CallExpr &Call) {
               if (File.Torch.ofCall(&Call) != Api::RawAccess)
                 return false;
               const QualType Element = elementTypeOf(*Call.getDirectCallee());
               return Element.isNull() || Element->isFloatingType();
             },
             [&](const FunctionDecl &Unseen) {
               return llvm::any_of(Unseen.parameters(), [&](const auto *Each) {
                 return File.Types.holdsTensors(Each->getType());
               });
             })
      .finds(Callee);
}

static bool mayStep(const FunctionDecl *Callee, UnitContext &File) {
  return ForeignSearch(
             File,
             [&](const CallExpr &Call) {
               return File.Torch.ofCall(&Call) == Api::Step;
             },
             [&](const FunctionDecl &Unseen) {
               return !isa<CXXConstructorDecl>(Unseen) &&
                      llvm::any_of(Unseen.parameters(), [&](const auto *Each) {
                        return isWritable(Each->getType()) &&
                               File.Types.holdsOptimizer(Each->getType());
                      });
             })
      .finds(Callee);
}

static bool mayDifferentiate(const FunctionDecl *Callee, UnitContext &File) {
  return ForeignSearch(
             File,
             [&](const CallExpr &Call) {
               return File.Torch.ofCall(&Call) == Api::Backward;
             },
             [&](const FunctionDecl &Unseen) {
               return mayStep(&Unseen, File) &&
                      llvm::any_of(Unseen.parameters(), [&](const auto *Each) {
                        return isTensor(Each->getType()) ||
                               !callOperatorsOf(classOf(Each->getType()))
                                    .empty();
                      });
             })
      .finds(Callee);
}

static bool loadsModel(const FunctionDecl *Callee, UnitContext &File) {
  return ForeignSearch(
             File,
             [&](const CallExpr &Call) {
               return llvm::is_contained({Api::Load, Api::Extract},
                                         File.Torch.ofCall(&Call)) &&
                      llvm::any_of(Call.children(), [&](const Stmt *Part) {
                        const auto *Member = dyn_cast<MemberExpr>(Part);
                        return File.Types.holdsModule(
                            (Member ? Member->getBase() : cast<Expr>(Part))
                                ->getType());
                      });
             },
             [](const FunctionDecl &) { return false; })
      .finds(Callee);
}

static std::string reasonForFp32(const FunctionDecl &Callee) {
  return "'" + Callee.getQualifiedNameAsString() +
         "' belongs to a library, and may use the memory of its tensors";
}

static constexpr const char *InLibrary =
    "it is made inside a library; pass --system-headers";

void recordForeignCall(const CallExpr &Call, const Values &Inputs,
                       FunctionFacts &Facts) {
  UnitContext &File = Facts.File;
  const FunctionDecl *Callee = calleeOf(Call);
  const SourceRange Range = Call.getSourceRange();
  // An optimizer's own step runs while its weights are fp32.
  if (File.Torch.of(Callee) != Api::None)
    return;
  if (mayStep(Callee, File))
    Facts.add(site::HiddenStep{/*IsInLibrary=*/true}, Range).Obstacle =
        InLibrary;
  if (mayDifferentiate(Callee, File))
    Facts.add(site::Backward(), Range, Inputs).Obstacle = InLibrary;
  if (loadsModel(Callee, File)) {
    site::Checkpoint Load;
    Load.StoresModelOrOptimizer = true;
    Facts.add(Load, Range).Obstacle = InLibrary;
  }
  if (!mayUseMemory(Callee, File))
    return;
  if (const auto *Method = dyn_cast<CXXMethodDecl>(Callee);
      isNamedAnyOf(Method, {"forward"}) && isModule(Method->getParent())) {
    Facts.add(site::Hazard{reasonForFp32(*Callee)}, Range);
    return;
  }
  recordOperands(OpKind::Raw, Call, Facts);
  Facts.addWrappable(
      site::CustomFunction{{}, {reasonForFp32(*Callee)}, /*IsForeign=*/true},
      Call, Inputs);
}

void recordForeignCall(const CXXConstructExpr &Construction,
                       const Values &Inputs, FunctionFacts &Facts) {
  if (mayUseMemory(Construction.getConstructor(), Facts.File))
    Facts.add(site::RawAccess{{reasonForFp32(*Construction.getConstructor())},
                              /*IsUntyped=*/true},
              Construction.getSourceRange(), Inputs);
}

std::optional<Function> foreignHazardIn(const FunctionDecl &Forward,
                                        UnitContext &File) {
  if (!mayUseMemory(&Forward, File))
    return std::nullopt;
  FunctionFacts Facts(File, &Forward);
  Facts.Result.Id = File.Index.idOf(Forward);
  Facts.Result.Role = FunctionRole::ModuleMethod;
  Facts.add(site::Hazard{reasonForFp32(Forward)}, Forward.getLocation());
  return Facts.finish();
}

} // namespace mezzo
