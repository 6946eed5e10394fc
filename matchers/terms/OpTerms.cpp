#include "matchers/terms/TermBuilder.h"
#include "matchers/torch/Expressions.h"
#include "matchers/torch/TensorOps.h"

using namespace clang;

namespace mezzo {

static Term withRole(OperandRole As, Term Operand) {
  Operand.Role = As;
  return Operand;
}

static QualType writtenTypeOf(const Expr *Argument) {
  return Argument->IgnoreUnlessSpelledInSource()->getType();
}

std::optional<Term> TermBuilder::typeIn(const CallExpr &Call) {
  for (const Expr *Argument : argumentsOf(Call))
    if (!Argument->isDefaultArgument() && isDtype(writtenTypeOf(Argument)))
      return withRole(OperandRole::Type, value(Argument));
  return std::nullopt;
}

static bool takesRealNumber(const CallExpr &Call) {
  return llvm::any_of(Call.arguments(), [](const Expr *Argument) {
    return writtenTypeOf(Argument)->isRealFloatingType();
  });
}

/// What a factory makes when it is given no type. Empty if that is not certain.
static StringRef defaultTypeOf(const CallExpr &Call) {
  const bool FollowsNumbers = isNamedAnyOf(
      Call.getDirectCallee(), {"arange", "full", "randint", "randperm"});
  return !FollowsNumbers || takesRealNumber(Call) ? "Float" : "";
}

static bool hasDimensions(const CallExpr &Call) {
  const FunctionDecl *Callee = Call.getDirectCallee();
  for (const auto &[Argument, Parameter] :
       llvm::zip(argumentsOf(Call), Callee->parameters()))
    if (Parameter->getName().starts_with("size"))
      return containsNode(Argument, [](const Stmt &Node) {
        const auto *Integer = dyn_cast<Expr>(&Node);
        return Integer && Integer->getType()->isIntegerType();
      });
  return true;
}

static StringRef dtypeReadBy(const FunctionDecl &Accessor) {
  const QualType Element = elementTypeOf(Accessor);
  if (Element.isNull())
    return "";
  if (Element->isSpecificBuiltinType(BuiltinType::Float))
    return "Float";
  return Element->isSpecificBuiltinType(BuiltinType::Double) ? "Double" : "";
}

static OperandRole roleOf(const Operand &Each, OpKind Kind) {
  const StringRef Name = Each.Parameter ? Each.Parameter->getName() : "";
  if (Name.contains("mask") || Name == "condition")
    return OperandRole::Mask;
  if (Name == "index" || Name == "indices" || Kind == OpKind::Embedding)
    return Name == "per_sample_weights" ? OperandRole::Source
                                        : OperandRole::Index;
  if (Kind == OpKind::Convert && Each.Parameter)
    return OperandRole::Type;
  return Kind == OpKind::IndexedWrite && Each.Parameter ? OperandRole::Source
                                                        : OperandRole::Input;
}

Term TermBuilder::op(OpKind Kind, const CallExpr &Call) {
  const FunctionDecl &Callee = *calleeOf(Call);
  const SmallVector<Operand> Operands = operandsOf(Call, File);
  Term Made = makeTerm(TermKind::Op);
  Made.Name = Callee.getNameAsString();
  if (const auto *Method = dyn_cast<CXXMethodDecl>(&Callee);
      Method && Made.Name == "forward")
    Made.Name = Method->getParent()->getName().split("Impl").first;
  // The op rules widen these when a number does not fit, and for a square.
  const bool MayBeSentinel =
      Kind == OpKind::KeepsType
          ? Made.Name == "masked_fill"
          : Callee.getOverloadedOperator() != OO_Star &&
                Callee.getOverloadedOperator() != OO_Slash;
  if ((Kind == OpKind::KeepsType || Kind == OpKind::Arithmetic) &&
      (isSquare(Call, File) || hasNumberOutsideFp16(Call, MayBeSentinel)))
    Kind = OpKind::Fp32;
  Made.Op = Kind;

  if (isLayerCall(Kind))
    Made.Operands.push_back(value(receiverOf(Call)));
  for (const Operand &Each : Operands)
    Made.Operands.push_back(
        withRole(roleOf(Each, Kind),
                 at(Each.Value->getSourceRange(), value(Each.Value))));
  for (const Operand &Each : Operands)
    Made.HasPaddingMask |= Kind == OpKind::Dense && Each.Parameter &&
                           Each.Parameter->getName().contains("padding_mask") &&
                           !isa<CXXTemporaryObjectExpr>(Each.Value);
  if (std::optional<Term> Type = typeIn(Call))
    Made.Operands.push_back(std::move(*Type));
  if (Kind == OpKind::Factory || Kind == OpKind::Range ||
      Kind == OpKind::Empty) {
    Made.Operands.push_back(
        withRole(OperandRole::Default, typeTerm(defaultTypeOf(Call))));
    Made.HasDimensions = hasDimensions(Call);
  }
  if (Kind == OpKind::Raw)
    Made.Operands.push_back(
        withRole(OperandRole::Type, typeTerm(dtypeReadBy(Callee))));
  Made.AcceptsMixedTypes = Made.Name == "index_put_" || Made.Name == "einsum";
  Made.MakesFloats =
      Kind == OpKind::Arithmetic &&
      (takesRealNumber(Call) || Callee.getOverloadedOperator() == OO_Slash);
  // The other arguments hold no tensors, but may contain calls that must be
  // traced.
  Terms Others;
  for (const Expr *Argument : argumentsOf(Call))
    if (!isTracked(writtenTypeOf(Argument)) && !isTracked(Argument->getType()))
      Others.push_back(value(Argument));
  Made = at(Call.getSourceRange(), std::move(Made));
  Term Before = makeTerm(TermKind::Unknown, std::move(Others));
  return Before.Operands.empty()
             ? Made
             : makeTerm(TermKind::Block, {std::move(Before), std::move(Made)});
}

Term TermBuilder::options(const CallExpr &Call) {
  const Expr *Receiver = receiverOf(Call);
  if (isNamedAnyOf(Call.getDirectCallee(), {"dtype"}))
    if (std::optional<Term> Type = typeIn(Call))
      return withRole(OperandRole::Input, std::move(*Type));
  // As in `dtype<double>()`.
  if (Call.getDirectCallee()->isFunctionTemplateSpecialization() &&
      isNamedAnyOf(Call.getDirectCallee(), {"dtype"}))
    return {};
  if (Receiver)
    return value(Receiver);
  return isNamedAnyOf(Call.getDirectCallee(),
                      {"device", "layout", "requires_grad"})
             ? typeTerm("Unset")
             : Term();
}

std::optional<Term> TermBuilder::mezzoCall(Api Meaning, const CallExpr &Call) {
  const auto Convert = [&](Term Type) {
    Term Made =
        at(Call.getSourceRange(),
           makeTerm(TermKind::Op,
                    {value(Call.getArg(0)),
                     withRole(OperandRole::Type, std::move(Type))},
                    "mezzo::" + Call.getDirectCallee()->getNameAsString()));
    Made.Op = OpKind::Convert;
    return Made;
  };
  switch (Meaning) {
  case Api::MezzoRegion:
  case Api::MezzoIsland:
    return makeTerm(TermKind::Region,
                    opaque(nullptr, nullptr, argumentsOf(Call)));
  case Api::MezzoLowerWeights:
    return at(Call.getSourceRange(),
              makeTerm(TermKind::CastModel,
                       {value(Call.getArg(0)), typeTerm("Lowered")}));
  case Api::MezzoLower:
    return isDtype(Call.getType()) ? typeTerm("Lowered")
                                   : Convert(typeTerm("Lowered"));
  case Api::MezzoUpcast:
    return Convert(typeTerm("Float"));
  case Api::MezzoCast:
    return Convert(value(Call.getArg(1)));
  case Api::MezzoShard:
    return value(Call.getArg(0));
  case Api::MezzoReckoning:
  case Api::MezzoOther:
    if (isNamedAnyOf(Call.getDirectCallee(), {"saturate"}))
      return Convert(typeTerm("Unset"));
    return std::nullopt;
  default:
    return std::nullopt;
  }
}

std::optional<Term> TermBuilder::libraryCall(const CallExpr &Call) {
  const Api Meaning = File.Torch.ofCall(&Call);
  const Expr *Receiver = receiverOf(Call);
  if (Meaning == Api::AutocastSwitch || Meaning == Api::DefaultDtype)
    return makeTerm(TermKind::Untyped);
  if (Meaning == Api::SetData)
    return makeTerm(TermKind::Untyped,
                    {value(Call.getArg(0)), clobber(Receiver)}, "weights");
  if (Meaning == Api::NormWithoutWeights)
    return makeTerm(TermKind::NormWithoutWeights);
  if (isDtype(Call.getType()) &&
      Call.getDirectCallee()->getOverloadedOperator() != OO_Equal &&
      Meaning != Api::MezzoLower &&
      (!Receiver || isDtype(Receiver->getType()) ||
       isTensor(Receiver->getType())))
    return options(Call);
  if (Meaning == Api::RequireGradient && Receiver)
    return value(Receiver);
  if (const std::optional<OpKind> Kind = opKindOf(Call, File))
    return op(*Kind, Call);
  if (std::optional<Term> Known = mezzoCall(Meaning, Call))
    return Known;
  return modelCall(Meaning, Call);
}

} // namespace mezzo
