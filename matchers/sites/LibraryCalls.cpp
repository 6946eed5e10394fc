#include "matchers/sites/LibraryCalls.h"

#include "matchers/sites/FollowingStep.h"
#include "matchers/sites/Recorders.h"
#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"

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

/// What a call that is no tensor op does to the tensors that it is given.
static FlowKind flowKindOf(Api Meaning) {
  switch (Meaning) {
  case Api::MezzoIsland:
  case Api::MezzoUpcast:
  case Api::MezzoCast:
  case Api::AutogradApply:
  case Api::ReadGradient:
  case Api::Loss:
    return FlowKind::Widened;
  case Api::MezzoLower:
  case Api::MezzoReckoning:
  case Api::MezzoOther:
    return FlowKind::Computed;
  default:
    return FlowKind::Alias;
  }
}

Values LibraryCalls::record(const CallExpr &Call, const CallValues &Passed) {
  const Api Meaning = File.Torch.ofCall(&Call);
  const std::optional<OpKind> Op = opKindOf(Call, File);
  Values Inputs = Passed.all();
  recordHazards(Meaning, Call, Passed, Facts);
  recordArchiveUse(Meaning, Call, Passed, Facts);
  recordDeviceUse(Call, Facts);
  recordFileUse(Call, Facts);
  recordOwnSwitch(Meaning, Call, Facts);
  recordForeignCall(Call, Inputs, Facts);
  Gradients.note(Meaning, Call, Passed);
  Values Operands = Op ? recordOperands(*Op, Call, Facts) : Values();
  // An index chooses values, and none of its own reach the result.
  if (Op == OpKind::Select && receiverOf(Call) && !Operands.empty()) {
    Inputs = Passed.Object;
    Inputs.push_back(Operands.front());
    llvm::append_range(Inputs, through(FlowKind::Widened, Passed.Given));
    Operands =
        through(FlowKind::Widened, {Operands.begin() + 1, Operands.end()});
  }
  llvm::append_range(Inputs, Operands);
  if (buildsOptimizer(Call, File.Types))
    Facts.add(site::Optimizer(), Call.getSourceRange(), Inputs);
  if (const Site *Source = recordWeightUses(Meaning, Call, Passed, Facts)) {
    if (Meaning != Api::ReadGradient)
      return {{Source->value()}};
    Inputs.push_back({Source->value()});
  }
  if (const Site *Data = recordLoaderUse(Meaning, Call, Inputs, Facts))
    return {{Data->value()}};
  if (const Site *Derivative = recordTraining(Meaning, Call, Inputs))
    return {{Derivative->value()}};
  if (const Site *Layer = recordModelCall(Meaning, Call, Inputs))
    return {{Layer->value(), flowKindOf(Meaning)}};
  if (Op && isNamedAnyOf(calleeOf(Call), {"detach"}))
    return {{Facts
                 .add(site::Detach(), Call.getSourceRange(),
                      through(FlowKind::Reshaped, Inputs))
                 .value()}};
  const Site *Hint = Op ? recordHint(*Op, Call, Inputs) : nullptr;

  Values Result =
      through(std::max(flowKindOf(Meaning),
                       Op ? flowKindOf(*Op, Call, File) : FlowKind::Alias),
              Inputs);
  // The destination of a write keeps its type, whatever the source's.
  if (changesInPlace(Call) && Op) {
    Result = through(FlowKind::Computed, Passed.Object);
    llvm::append_range(Result, through(FlowKind::Widened, Passed.Given));
  }
  for (const Site *Source :
       {Hint, recordTypeChoice(Call, Facts), Scales.note(Meaning, Call)})
    if (Source)
      Result.push_back({Source->value()});
  return Result;
}

/// Whether these options, or those that they start from, have `requires_grad`.
static bool asksForGradient(const Expr *Options, TorchApi &Torch,
                            int Depth = 2) {
  return containsNode(Options, [&](const Stmt &Node) {
    const auto *Name = dyn_cast<DeclRefExpr>(&Node);
    const auto *Variable = Name ? dyn_cast<VarDecl>(Name->getDecl()) : nullptr;
    return Torch.ofCall(dyn_cast<Expr>(&Node)) == Api::RequireGradient ||
           (Variable && Depth > 0 && isDtype(Variable->getType()) &&
            asksForGradient(Variable->getInit(), Torch, Depth - 1));
  });
}

/// Records signs of what a value is for. Returns the site, if the call's result
/// is a source in flows.
const Site *LibraryCalls::recordHint(OpKind Op, const CallExpr &Call,
                                     const Values &Inputs) {
  const FunctionDecl *Callee = calleeOf(Call);
  const SourceRange Range = Call.getSourceRange();
  if (isNamedAnyOf(Callee, {"arange", "linspace", "logspace"}))
    return &Facts.add(site::Positions(), Range);
  if (Op == OpKind::Factory)
    Facts.add(site::Factory(), Range).Obstacle = obstacleToCasting(Call, File);
  if (!receiverOf(Call) &&
      llvm::any_of(Call.arguments(), [&](const Expr *Each) {
        return isDtype(Each->getType()) && asksForGradient(Each, File.Torch);
      }))
    return &Facts.add(site::Trainable(), Range);
  if (isNamedAnyOf(Callee, {"elu", "gelu", "leaky_relu", "mish", "relu",
                            "sigmoid", "silu", "softmax", "tanh"}))
    return &Facts.add(site::Activation(), Range,
                      through(FlowKind::Widened, Inputs));
  if (Op == OpKind::Convert && File.Torch.dtypeIn(Call) == "Float")
    return &Facts.add(site::Upcast(), Range, Inputs);
  if (isNamedAnyOf(Callee, {"affine_grid", "atan2", "cholesky", "cos", "cross",
                            "det", "inverse", "linalg_cholesky", "linalg_det",
                            "linalg_inv", "linalg_solve", "logdet", "polar",
                            "sin", "slogdet", "tan"}))
    Facts.add(site::Geometry(), Range, Inputs);
  if (isSquare(Call, File) ||
      isNamedAnyOf(Callee, {"abs", "linalg_norm", "linalg_vector_norm", "norm",
                            "pow", "sign", "square"}))
    Facts.add(site::Magnitude(), Range, Inputs);
  return nullptr;
}

void LibraryCalls::record(const CXXConstructExpr &Construction,
                          const Values &Inputs) {
  if (isOptimizer(Construction.getConstructor()->getParent()))
    Facts.add(site::Optimizer(), Construction.getSourceRange(), Inputs);
  recordDeviceUse(Construction, Facts);
  recordFileUse(Construction, Facts);
  recordOwnSwitch(Construction, Facts);
  recordForeignCall(Construction, Inputs, Facts);
  const Api Meaning = File.Torch.of(Construction.getConstructor());
  if (Meaning == Api::Threads)
    recordThreads(Construction, Facts);
  if (Meaning != Api::MezzoRegion && Meaning != Api::MezzoIsland)
    return;
  // A guard lasts to the end of its block.
  const auto Block = llvm::find_if(llvm::reverse(Facts.Ancestors),
                                   llvm::IsaPred<CompoundStmt>);
  if (Block != Facts.Ancestors.rend())
    Facts.add(Meaning == Api::MezzoRegion ? site::Kind(site::Region())
                                          : site::Island{{}, /*IsGuard=*/true},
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
  const auto Add = [&](auto Kind, StringRef Name) {
    Kind.Name = Name;
    return &Facts.addWrappable(std::move(Kind), Call, Inputs);
  };

  switch (Meaning) {
  case Api::Layer:
    return Add(site::Layer(), layerName(*Callee));
  case Api::LightLayer:
    return Add(site::LightLayer(), layerName(*Callee));
  case Api::Container:
    return Add(site::Container(), layerName(*Callee));
  case Api::ScriptedModule:
    return Add(site::Layer(), "jit::Module");
  case Api::Product:
    return Add(site::Product(), Callee->getNameAsString());
  case Api::MezzoRegion:
    return &Facts.addWrappable(site::Region(), Call, Inputs);
  case Api::MezzoIsland:
    return &Facts.addWrappable(site::Island(), Call, Inputs);
  default:
    return nullptr;
  }
}

/// Returns the site of a derivative.
const Site *LibraryCalls::recordTraining(Api Meaning, const CallExpr &Call,
                                         const Values &Inputs) {
  const SourceRange Range = Call.getSourceRange();
  const site::Convertible Converted{{}, /*IsConverted=*/true};
  switch (Meaning) {
  case Api::Backward:
    Facts.addRedirectable(site::Backward(), Call, Inputs);
    break;
  case Api::ClipNorm: {
    auto &Clip = Facts.addRedirectable(site::Clip(), Call).get<site::Clip>();
    Clip.Syntax.ResultIsUsed = isResultUsed(Call, Facts.Ancestors);
    describeFollowingStep(Call, Facts, Clip);
    break;
  }
  case Api::Step:
    recordStep(Call);
    break;
  case Api::MezzoBackward:
    Facts.add(site::Backward{Converted}, Range, Inputs);
    break;
  case Api::MezzoClip:
    Facts.add(site::Clip{Converted}, Range);
    break;
  case Api::MezzoStep:
    Facts.add(site::Step{Converted}, Range);
    break;
  case Api::AutogradGrad:
  case Api::MezzoGrad: {
    Facts.add(site::GradientRequest(), Range,
              Facts.Walked.lookup(Call.getArg(1)));
    site::AutogradGrad Grad;
    Grad.IsConverted = Meaning == Api::MezzoGrad;
    return &Facts.addRedirectable(Grad, Call,
                                  through(FlowKind::Widened, Inputs));
  }
  case Api::RegisterHook:
    Facts.add(
        site::Caution{
            "this hook runs inside backward: it gets true-scale gradients, "
            "but they may be infinite in a step that is then skipped"},
        Range);
    [[fallthrough]];
  case Api::RetainGradient:
    Facts.add(site::GradientRequest(), Range, Inputs);
    break;
  default:
    break;
  }
  return nullptr;
}

void LibraryCalls::recordStep(const CallExpr &Call) {
  CallSyntax &Syntax =
      Facts.addRedirectable(site::Step(), Call).get<site::Step>().Syntax;
  const Expr *Closure = Call.getArg(0)->IgnoreUnlessSpelledInSource();
  Syntax.HasArguments &=
      !isa<CXXNullPtrLiteralExpr>(Closure) &&
      File.Index.textOf(Call.getArg(0)->getSourceRange()) != "{}";
  Syntax.ResultIsUsed = isResultUsed(Call, Facts.Ancestors);
}

} // namespace mezzo
