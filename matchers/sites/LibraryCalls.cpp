#include "matchers/sites/LibraryCalls.h"

#include "matchers/sites/Losses.h"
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

void LibraryCalls::addReason(SiteKind Kind, const Expr &Where,
                             std::string Reason) {
  Facts.add(Kind, Where.getSourceRange()).Reason = std::move(Reason);
}

/// What a call that is no tensor op does to the tensors that it is given.
static FlowKind flowKindOf(Api Meaning) {
  switch (Meaning) {
  case Api::MezzoIsland:
  case Api::MezzoUpcast:
  case Api::MezzoCast:
  case Api::AutogradApply:
  case Api::ReadGradient:
    return FlowKind::Widened;
  case Api::MezzoLower:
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
  Gradients.note(Meaning, Call);
  if (Op)
    llvm::append_range(Inputs, recordOperands(*Op, Call, Facts));
  if (buildsOptimizer(Call, File.Types))
    Facts.add(SiteKind::Optimizer, Call.getSourceRange(), Inputs);
  if (const Site *Source = recordWeightUses(Meaning, Call, Passed, Facts))
    return {{Source->value()}};
  if (const Site *Data = recordLoaderUse(Meaning, Call, Inputs, Facts))
    return {{Data->value()}};
  if (const Site *Derivative = recordTraining(Meaning, Call, Inputs))
    return {{Derivative->value()}};
  if (const Site *Layer = recordModelCall(Meaning, Call, Inputs))
    return {{Layer->value(), flowKindOf(Meaning)}};
  if (Op && isNamedAnyOf(calleeOf(Call), {"detach"}))
    return {{Facts
                 .add(SiteKind::Detach, Call.getSourceRange(),
                      through(FlowKind::Reshaped, Inputs))
                 .value()}};
  const Site *Hint = Op ? recordHint(*Op, Call, Inputs) : nullptr;
  if (const Site *Loss = recordLoss(Call, Inputs))
    return {{Loss->value(), FlowKind::Widened}};

  Values Result =
      through(std::max(flowKindOf(Meaning),
                       Op ? flowKindOf(*Op, Call, File) : FlowKind::Alias),
              Inputs);
  // The destination of a write keeps its type, whatever the source's.
  if (changesInPlace(Call) && Op) {
    Result = through(FlowKind::Computed, Passed.Object);
    llvm::append_range(Result, through(FlowKind::Widened, Passed.Given));
  }
  for (const Site *Source : {Hint, recordTypeChoice(Call, Facts)})
    if (Source)
      Result.push_back({Source->value()});
  return Result;
}

/// Records signs that a value must stay exact. Returns the site, if the call's
/// result is such a value.
const Site *LibraryCalls::recordHint(OpKind Op, const CallExpr &Call,
                                     const Values &Inputs) {
  const FunctionDecl *Callee = calleeOf(Call);
  const SourceRange Range = Call.getSourceRange();
  if (isNamedAnyOf(Callee, {"arange", "linspace", "logspace"}))
    return &Facts.add(SiteKind::Positions, Range);
  if (Op == OpKind::Factory)
    describeArgument(Call, File, Facts.add(SiteKind::Factory, Range));
  if (Op == OpKind::Convert && File.Torch.dtypeIn(Call) == "Float")
    return &Facts.add(SiteKind::Upcast, Range, Inputs);
  if (isNamedAnyOf(Callee, {"affine_grid", "atan2", "cholesky", "cos", "cross",
                            "det", "inverse", "linalg_cholesky", "linalg_det",
                            "linalg_inv", "linalg_solve", "logdet", "polar",
                            "sin", "slogdet", "tan"}))
    Facts.add(SiteKind::Geometry, Range, Inputs);
  if (isSquare(Call, File) ||
      isNamedAnyOf(Callee, {"abs", "linalg_norm", "linalg_vector_norm", "norm",
                            "pow", "sign", "square"}))
    Facts.add(SiteKind::Magnitude, Range, Inputs);
  return nullptr;
}

void LibraryCalls::record(const CXXConstructExpr &Construction,
                          const Values &Inputs) {
  if (isOptimizer(Construction.getConstructor()->getParent()))
    Facts.add(SiteKind::Optimizer, Construction.getSourceRange(), Inputs);
  recordDeviceUse(Construction, Facts);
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
  const auto Add = [&](SiteKind Kind, std::string Name) {
    Site &Added = Facts.addWrappable(Kind, Call, Inputs);
    Added.Name = std::move(Name);
    return &Added;
  };

  switch (Meaning) {
  case Api::Layer:
    return Add(SiteKind::Layer, layerName(*Callee));
  case Api::LightLayer:
    return Add(SiteKind::LightLayer, layerName(*Callee));
  case Api::Container:
    return Add(SiteKind::Container, layerName(*Callee));
  case Api::ScriptedModule:
    return Add(SiteKind::Layer, "jit::Module");
  case Api::Product:
    return Add(SiteKind::Product, Callee->getNameAsString());
  case Api::MezzoRegion:
    return Add(SiteKind::Region, "mezzo::autocast");
  case Api::MezzoIsland:
    return Add(SiteKind::Island, "mezzo::fp32");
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
  if (!Uses)
    countUses(*Facts.Declaration->getBody(), Uses.emplace());
  const auto Parts = lossPartsOf(Call, *Uses);
  if (!IsLibraryLoss && Parts.empty() && !has16BitArithmetic(&Call))
    return nullptr;
  const Site &Loss = Facts.addWrappable(IsLibraryLoss ? SiteKind::LibraryLoss
                                                      : SiteKind::Reduction,
                                        Call, Inputs);
  // A library loss reads predictions, which belong to the model.
  if (!IsLibraryLoss)
    for (const Expr *Part : Parts)
      Facts.addWrappable(SiteKind::LossPart, *Part, {}).Callee = Loss.value();
  return &Loss;
}

/// Returns the site of a derivative.
const Site *LibraryCalls::recordTraining(Api Meaning, const CallExpr &Call,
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
  case Api::MezzoGrad: {
    Facts.add(SiteKind::GradientRequest, Range,
              Facts.Walked.lookup(Call.getArg(1)));
    Site &Added = Facts.add(SiteKind::AutogradGrad, Range,
                            through(FlowKind::Widened, Inputs));
    Added.IsConverted = Meaning == Api::MezzoGrad;
    describeCallSyntax(Call, File, Added);
    return &Added;
  }
  case Api::RegisterHook:
    addReason(SiteKind::Caution, Call,
              "this hook runs inside backward: it gets true-scale gradients, "
              "but they may be infinite in a step that is then skipped");
    [[fallthrough]];
  case Api::RetainGradient:
    Facts.add(SiteKind::GradientRequest, Range, Inputs);
    break;
  default:
    break;
  }
  return nullptr;
}

void LibraryCalls::recordStep(const CallExpr &Call) {
  Site &Step = Facts.add(SiteKind::Step, Call.getSourceRange());
  describeCallSyntax(Call, File, Step);
  const Expr *Closure = Call.getArg(0)->IgnoreUnlessSpelledInSource();
  Step.Syntax.HasArguments &=
      !isa<CXXNullPtrLiteralExpr>(Closure) &&
      File.Index.textOf(Call.getArg(0)->getSourceRange()) != "{}";
  Step.Syntax.ResultIsUsed = isResultUsed(Call, Facts.Ancestors);
}

} // namespace mezzo
