#include "matchers/sites/Recorders.h"

#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"

using namespace clang;

namespace mezzo {

static void recordRawAccess(const CallExpr &Call, const Values &Tensor,
                            FunctionFacts &Facts) {
  const QualType Element = elementTypeOf(*Call.getDirectCallee());
  // Regions leave indices and flags alone.
  if (!Element.isNull() && Element->isIntegerType())
    return;
  const CXXRecordDecl *Class = classOf(Element);
  Facts.add(site::RawAccess{{"this reads the tensor's memory"},
                            /*IsUntyped=*/Element.isNull(),
                            /*Reads16Bit=*/Class && is16Bit(Class->getName())},
            Call.getSourceRange(), Tensor);
}

/// Out of place, the op rules would run these in fp32.
static StringRef inPlaceReasonOf(Api Meaning, const CallExpr &Call) {
  if (Meaning == Api::SensitiveInPlace)
    return "this needs fp32, but in place it keeps its tensor's 16-bit type";
  if (!changesInPlace(Call))
    return "";
  if (hasNumberOutsideFp16(Call, /*OrUnknown=*/false))
    return "fp16 cannot hold this constant, and in place the tensor keeps its "
           "type";
  // Masks and epsilons are added, filled in or used as bounds. Factors are not.
  const FunctionDecl *Callee = Call.getDirectCallee();
  const bool MayTakeOne =
      llvm::is_contained({OO_PlusEqual, OO_MinusEqual},
                         Callee->getOverloadedOperator()) ||
      isNamedAnyOf(Callee, {"clamp_", "clamp_min_", "clamp_max_", "fill_",
                            "index_fill_", "index_put_", "masked_fill_"}) ||
      (isNamedAnyOf(Callee, {"add_", "sub_"}) &&
       !isTensor(Call.getArg(0)->getType()));
  return MayTakeOne && hasNumberOutsideFp16(Call, /*OrUnknown=*/true)
             ? "fp16 may not hold this number, and in place the tensor keeps "
               "its type"
             : "";
}

static StringRef blockerOf(Api Meaning, StringRef Dtype) {
  if (Meaning == Api::DefaultDtype && is16Bit(Dtype))
    return "the program makes every tensor 16-bit by default, so no fp32 "
           "weights exist; cast the model with 'to' instead";
  return (Meaning == Api::ModuleTo || Meaning == Api::DefaultDtype) &&
                 Dtype == "Double"
             ? "the program uses a model in double precision"
             : "";
}

static StringRef cautionOf(Api Meaning, const CallExpr &Call, StringRef Dtype,
                           TorchApi &Torch) {
  if (Meaning == Api::DefaultDtype && Dtype.empty())
    return "the default type is chosen at run time: mezzo::step refuses "
           "weights that start in 16 bits, and double ones are never lowered";
  if (Meaning == Api::LegacyType)
    return "the deprecated 'type()' throws on a tensor that ZeRO has sharded; "
           "call 'options()' or 'scalar_type()'";
  if (Meaning == Api::ReplaceNan && containsNode(&Call, [&](const Stmt &Node) {
        return Torch.ofCall(dyn_cast<Expr>(&Node)) == Api::ReadGradient;
      }))
    return "mezzo::step skips a step whose gradients were not finite, even if "
           "they are replaced here";
  return "";
}

void recordHazards(Api Meaning, const CallExpr &Call, const CallValues &Passed,
                   FunctionFacts &Facts) {
  const auto Add = [&](auto Kind, StringRef Reason, const Values &Inputs = {}) {
    Kind.Reason = Reason;
    if (!Reason.empty())
      Facts.add(std::move(Kind), Call.getSourceRange(), Inputs);
  };
  const StringRef Dtype = Facts.File.Torch.dtypeIn(Call);
  Add(site::Blocker(), blockerOf(Meaning, Dtype));
  Add(site::Caution(), cautionOf(Meaning, Call, Dtype, Facts.File.Torch));
  Add(site::InPlace(), inPlaceReasonOf(Meaning, Call),
      receiverOf(Call) ? Passed.Object : Passed.Given);
  switch (Meaning) {
  case Api::Threads:
    return recordThreads(Call, Facts);
  case Api::RawAccess:
    return recordRawAccess(Call, Passed.Object, Facts);
  case Api::FromBlob:
    return Add(site::RawAccess{{}, /*IsUntyped=*/true},
               "this reads memory as that tensor's type", Passed.Given);
  case Api::AutogradApply:
    Facts.addWrappable(
        site::CustomFunction{
            {}, {"this custom autograd function expects fp32 tensors"}},
        Call, Passed.Given);
    return;
  case Api::SetData:
    return Add(site::Escape(), "this would give a lasting tensor a 16-bit type",
               Passed.Given);
  case Api::Save:
    return Add(site::Escape(), "a 16-bit tensor would be saved here",
               Passed.Given);
  case Api::Inserter:
    if (Facts.File.Types.holdsTensors(Call.getType()) &&
        scopeOfAssignmentTo(Call.getArg(0)) != StoreScope::Function)
      Add(site::Hazard(),
          "16-bit tensors could be stored here, and outlive the region");
    return;
  default:
    return;
  }
}

void recordThreads(const Stmt &Launch, FunctionFacts &Facts) {
  Facts.add(
      site::Hazard{
          "work moves to another thread here, and a region stays on its own"},
      Launch.getSourceRange());
}

} // namespace mezzo
