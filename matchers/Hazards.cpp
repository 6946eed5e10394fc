#include "matchers/Hazards.h"

#include "matchers/Expressions.h"

#include <cmath>

using namespace clang;

namespace mezzo {

static bool is16Bit(StringRef Dtype) {
  return Dtype == "Half" || Dtype == "BFloat16";
}

/// A typed access to indices or flags is safe, since regions leave those alone.
static bool readsOnlyIntegers(const FunctionDecl &Accessor) {
  const TemplateArgumentList *Arguments =
      Accessor.getTemplateSpecializationArgs();
  return Arguments && Arguments->size() > 0 &&
         Arguments->get(0).getKind() == TemplateArgument::Type &&
         Arguments->get(0).getAsType()->isIntegerType();
}

static bool takesTypeFromTensor(const Expr *Argument) {
  const VarDecl *Local = localNamedBy(Argument);
  return containsNode(
      Local ? Local->getInit() : Argument, [](const Stmt &Node) {
        const auto *Call = dyn_cast<CXXMemberCallExpr>(&Node);
        return Call && isTensor(Call->getObjectType()) &&
               isNamedAnyOf(Call->getDirectCallee(),
                            {"options", "dtype", "scalar_type"});
      });
}

static bool isBeyondFp16(const Expr *Argument, const ASTContext &Context) {
  if (!isOrDerivesFrom(classOf(Argument->getType()), "c10::Scalar"))
    return false;
  const Expr *Number = Argument->IgnoreUnlessSpelledInSource();
  Expr::EvalResult Result;
  if (!Number->getType()->isArithmeticType() ||
      !Number->EvaluateAsRValue(Result, Context))
    return false;
  double Size = 0;
  if (Result.Val.isInt())
    Size = std::abs(
        Result.Val.getInt().roundToDouble(Result.Val.getInt().isSigned()));
  else if (Result.Val.isFloat() &&
           !Number->getType()->isSpecificBuiltinType(BuiltinType::LongDouble))
    Size = std::abs(Result.Val.getFloat().convertToDouble());
  return std::isfinite(Size) && (Size > 65504 || (Size > 0 && Size < 0x1p-14));
}

/// Out of place, the op rules would run these in fp32.
static bool needsFp32InPlace(Api Meaning, const CallExpr &Call) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  if (Meaning == Api::SensitiveInPlace)
    return true;
  // The runtime saturates a mask's fill value.
  return Callee && changesInPlace(Call) &&
         !isNamedAnyOf(Callee, {"masked_fill_", "fill_"}) &&
         llvm::any_of(Call.arguments(), [&](const Expr *Argument) {
           return isBeyondFp16(Argument, Callee->getASTContext());
         });
}

static StringRef hazardOf(Api Meaning, const CallExpr &Call, StringRef Dtype) {
  if (Meaning == Api::RawAccess && !readsOnlyIntegers(*Call.getDirectCallee()))
    return "this reads a tensor's memory, whose type a region may change";
  if (Meaning == Api::FromBlob &&
      llvm::any_of(Call.arguments(), takesTypeFromTensor))
    return "this reads memory as another tensor's type, which a region may "
           "change";
  if (Meaning == Api::SetData)
    return "this could give a lasting tensor a 16-bit type";
  if (Meaning == Api::AutogradApply)
    return "this custom autograd function expects fp32 tensors";
  if (Meaning == Api::ScriptedModule)
    return "this runs a scripted module, which mezzo cannot read";
  if (is16Bit(Dtype) && isTensor(Call.getType()))
    return "this chooses a 16-bit type itself";
  return "";
}

static StringRef blockerOf(Api Meaning, StringRef Dtype) {
  if (Meaning == Api::StockAutocast)
    return "the program has mixed precision of its own; remove it to use "
           "mezzo's";
  if (Meaning == Api::GraphCapture)
    return "the program captures a CUDA graph, whose replays would bypass the "
           "overflow check";
  if (Meaning != Api::ModuleTo && Meaning != Api::DefaultDtype)
    return "";
  if (is16Bit(Dtype))
    return "the program makes its weights 16-bit itself; remove that cast, "
           "since mezzo keeps them in fp32";
  return Dtype == "Double" ? "the program uses a model in double precision"
                           : "";
}

static StringRef cautionOf(Api Meaning, const CallExpr &Call, StringRef Dtype,
                           TorchApi &Torch) {
  const bool SetsType =
      Meaning == Api::DefaultDtype ||
      (Meaning == Api::ModuleTo &&
       llvm::any_of(Call.arguments(), [](const Expr *Argument) {
         return Argument->getType()->isEnumeralType();
       }));
  if (SetsType && Dtype.empty())
    return "the weights' type is chosen at run time: mezzo::step refuses "
           "16-bit weights, and double ones are never lowered";
  if (Meaning == Api::ReplaceNan && containsNode(&Call, [&](const Stmt &Node) {
        return Torch.ofCall(dyn_cast<Expr>(&Node)) == Api::ReadGradient;
      }))
    return "mezzo::step skips a step whose gradients were not finite, even if "
           "they are replaced here";
  return "";
}

void recordHazards(Api Meaning, const CallExpr &Call, const Values &Inputs,
                   FunctionFacts &Facts) {
  const SourceRange Range = Call.getSourceRange();
  const StringRef Dtype = Facts.File.Torch.dtypeIn(Call);
  if (Meaning == Api::Threads)
    recordThreads(Call, Facts);
  if (const StringRef Reason = hazardOf(Meaning, Call, Dtype); !Reason.empty())
    Facts.add(SiteKind::Hazard, Range).Reason = Reason;
  if (const StringRef Reason = blockerOf(Meaning, Dtype); !Reason.empty())
    Facts.add(SiteKind::Blocker, Range).Reason = Reason;
  if (const StringRef Reason =
          cautionOf(Meaning, Call, Dtype, Facts.File.Torch);
      !Reason.empty())
    Facts.add(SiteKind::Caution, Range).Reason = Reason;
  if (Meaning == Api::Inserter &&
      Facts.File.Types.holdsTensors(Call.getType()) &&
      reachOfAssignmentTo(Call.getArg(0)) != Reach::Function)
    Facts.add(SiteKind::Hazard, Range).Reason =
        "16-bit tensors could be stored here, and outlive the region";
  if (Meaning == Api::Save)
    Facts.add(SiteKind::ValueHazard, Range, Inputs).Reason =
        "a 16-bit tensor would be saved here";
  if (needsFp32InPlace(Meaning, Call))
    Facts.add(SiteKind::ValueHazard, Range, Inputs).Reason =
        "this needs fp32, but in place it keeps its tensor's 16-bit type";
}

void recordThreads(const Stmt &Launch, FunctionFacts &Facts) {
  Facts.add(SiteKind::Hazard, Launch.getSourceRange()).Reason =
      "work moves to another thread here, and a region stays on its own";
}

} // namespace mezzo
