#include "matchers/torch/TensorOps.h"

#include "matchers/torch/Expressions.h"

#include <cmath>

using namespace clang;

namespace mezzo {

static OpKind kindOfOperator(OverloadedOperatorKind Operator) {
  if (CXXOperatorCallExpr::isAssignmentOp(Operator))
    return OpKind::Write;
  if (CXXOperatorCallExpr::isComparisonOp(Operator))
    return OpKind::Integral;
  if (Operator == OO_Subscript)
    return OpKind::Select;
  return llvm::is_contained({OO_Plus, OO_Minus, OO_Star, OO_Slash}, Operator)
             ? OpKind::Arithmetic
             : OpKind::Other;
}

static OpKind kindOfModule(const CXXMethodDecl &Forward, Api Meaning) {
  StringRef Name = Forward.getParent()->getName();
  if (Meaning == Api::Container)
    return OpKind::Container;
  if (Meaning == Api::LightLayer)
    return Name.starts_with("Embedding") ? OpKind::Embedding : OpKind::Norm;
  if (Meaning == Api::Layer)
    return Name.contains("Norm") ? OpKind::RunningNorm : OpKind::Dense;
  Name.consume_back("Impl");
  for (const StringRef Dimensions : {"1d", "2d", "3d"})
    Name.consume_back(Dimensions);
  return opKindNamed(Name);
}

OpKind opKindOf(const FunctionDecl &Callee, TorchApi &Torch) {
  const Api Meaning = Torch.of(&Callee);
  if (const auto *Method = dyn_cast<CXXMethodDecl>(&Callee);
      Method && (isModule(Method->getParent()) || Meaning == Api::Container))
    return kindOfModule(*Method, Meaning);
  if (Meaning == Api::Product)
    return OpKind::Product;
  if (Meaning == Api::RawAccess)
    return OpKind::Raw;
  if (Callee.isOverloadedOperator())
    return kindOfOperator(Callee.getOverloadedOperator());
  return Callee.getIdentifier() ? opKindNamed(Callee.getName()) : OpKind::Other;
}

static bool isOp(const FunctionDecl &Callee, UnitContext &File) {
  if (!isInTorch(Callee) || File.Index.isProject(Callee))
    return false;
  const Api Meaning = File.Torch.of(&Callee);
  const auto *Method = dyn_cast<CXXMethodDecl>(&Callee);
  if (!Method)
    return !llvm::is_contained({Api::ClipNorm, Api::ClipValue, Api::Backward,
                                Api::AutogradGrad, Api::Load, Api::Extract},
                               Meaning) &&
           !StringRef(Callee.getQualifiedNameAsString())
                .starts_with("torch::data::");
  if (isOrDerivesFrom(Method->getParent(), "torch::serialize::OutputArchive"))
    return isNamedAnyOf(Method, {"write"});
  if (!isOrDerivesFrom(Method->getParent(), "at::TensorBase"))
    return llvm::is_contained({Api::Layer, Api::LightLayer, Api::Container,
                               Api::AutogradApply},
                              Meaning) ||
           (isModule(Method->getParent()) && isNamedAnyOf(Method, {"forward"}));
  // Assigning to a named tensor rebinds the name, and copies no element.
  return Method->getOverloadedOperator() != OO_Equal ||
         Method->getRefQualifier() == RQ_RValue;
}

std::optional<OpKind> opKindOf(const CallExpr &Call, UnitContext &File) {
  const FunctionDecl *Callee = calleeOf(Call);
  if (!Callee || !isOp(*Callee, File))
    return std::nullopt;
  const OpKind Kind = opKindOf(*Callee, File.Torch);
  // `view(dtype)` reads the same bytes as another type.
  if (Kind == OpKind::View &&
      llvm::any_of(Call.arguments(), [](const Expr *Argument) {
        return isDtype(Argument->getType());
      }))
    return OpKind::Other;
  return Kind;
}

bool isLayerWeight(const FieldDecl &Field) {
  return isInTorch(Field) && isTensor(Field.getType()) &&
         isModule(dyn_cast<CXXRecordDecl>(Field.getParent())) &&
         (Field.getName().contains("weight") ||
          Field.getName().contains("bias"));
}

QualType elementTypeOf(const FunctionDecl &Accessor) {
  const TemplateArgumentList *Arguments =
      Accessor.getTemplateSpecializationArgs();
  return Arguments && Arguments->size() > 0 &&
                 Arguments->get(0).getKind() == TemplateArgument::Type
             ? Arguments->get(0).getAsType()
             : QualType();
}

static void addOperands(const Expr *Argument, const ParmVarDecl *Parameter,
                        UnitContext &File, SmallVectorImpl<Operand> &Found) {
  if (!Argument || Argument->isDefaultArgument())
    return;
  const Expr *Written = Argument->IgnoreImplicit();
  const auto *Built = dyn_cast<CXXConstructExpr>(Written);
  const bool IsUnwritten = Built && !isa<CXXTemporaryObjectExpr>(Built);
  if (IsUnwritten || isa<CXXStdInitializerListExpr, InitListExpr>(Written)) {
    for (const Stmt *Element : Written->children())
      addOperands(cast<Expr>(Element), Parameter, File, Found);
  } else if (File.Types.holdsTensors(Written->getType())) {
    Found.push_back({Written, Parameter});
  }
}

SmallVector<Operand> operandsOf(const CallExpr &Call, UnitContext &File) {
  SmallVector<Operand> Found;
  addOperands(receiverOf(Call), nullptr, File, Found);
  const FunctionDecl *Callee = calleeOf(Call);
  for (const auto &[Index, Argument] : llvm::enumerate(argumentsOf(Call)))
    if (Index < Callee->getNumParams())
      addOperands(Argument, Callee->getParamDecl(Index), File, Found);
  return Found;
}

FlowKind flowKindOf(OpKind Op, const CallExpr &Call, UnitContext &File) {
  switch (Op) {
  case OpKind::View:
  case OpKind::Select:
  case OpKind::Concat:
  case OpKind::Query:
    return FlowKind::Reshaped;
  case OpKind::Arithmetic:
    return operandsOf(Call, File).size() == 1 ? FlowKind::Reshaped
                                              : FlowKind::Computed;
  case OpKind::Convert: {
    // `x.to(y)` takes another tensor's type, so x is not meant to stay exact.
    const bool Follows =
        llvm::any_of(Call.arguments(), [&](const Expr *Argument) {
          const Expr *Written = Argument->IgnoreUnlessSpelledInSource();
          return !Argument->isDefaultArgument() &&
                 File.Types.carriesDtype(Written->getType()) &&
                 File.Torch.dtypeOf(*Argument).empty();
        });
    const StringRef Dtype = File.Torch.dtypeIn(Call);
    // In the fp32 program `to(kFloat)` returns its operand itself, so the flow
    // goes on through it.
    if (!Dtype.empty() && Dtype != "Float" && !is16Bit(Dtype))
      return FlowKind::Widened;
    return Follows ? FlowKind::Computed : FlowKind::Reshaped;
  }
  case OpKind::Integral:
    return FlowKind::Widened;
  default:
    return Op != OpKind::Other && needsFp32(Op) ? FlowKind::Widened
                                                : FlowKind::Computed;
  }
}

bool isSquare(const CallExpr &Call, UnitContext &File) {
  const auto *Operator = dyn_cast<CXXOperatorCallExpr>(&Call);
  return Operator && Operator->getOperator() == OO_Star &&
         Call.getNumArgs() == 2 &&
         File.Index.textOf(Call.getArg(0)->getSourceRange()) ==
             File.Index.textOf(Call.getArg(1)->getSourceRange());
}

static bool isOutsideFp16(const Expr &Number, const ASTContext &Context,
                          bool OrUnknown) {
  Expr::EvalResult Result;
  if (!Number.EvaluateAsRValue(Result, Context))
    return OrUnknown && Number.getType()->isRealFloatingType();
  double Size = 0;
  if (Result.Val.isInt()) {
    Size = Result.Val.getInt().roundToDouble(Result.Val.getInt().isSigned());
  } else if (Result.Val.isFloat()) {
    llvm::APFloat Value = Result.Val.getFloat();
    bool IsInexact = false;
    Value.convert(llvm::APFloat::IEEEdouble(), llvm::APFloat::rmTowardZero,
                  &IsInexact);
    Size = Value.convertToDouble();
  }
  Size = std::abs(Size);
  return std::isfinite(Size) && (Size > 65504 || (Size > 0 && Size < 0x1p-14));
}

bool hasNumberOutsideFp16(const CallExpr &Call, bool OrUnknown) {
  return llvm::any_of(Call.arguments(), [&](const Expr *Argument) {
    const Expr *Number = Argument->IgnoreUnlessSpelledInSource();
    return !Argument->isDefaultArgument() && classOf(Argument->getType()) &&
           Number->getType()->isArithmeticType() &&
           isOutsideFp16(*Number, calleeOf(Call)->getASTContext(), OrUnknown);
  });
}

} // namespace mezzo
