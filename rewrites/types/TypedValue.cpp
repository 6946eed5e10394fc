#include "rewrites/types/TypedValue.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"

using namespace llvm;

namespace mezzo {

static constexpr size_t MaxHistory = 5, MaxParts = 32;

TypeSet typeNamed(StringRef Name) {
  return StringSwitch<TypeSet>(Name)
      .Case("Half", types::Half)
      .Case("BFloat16", types::BFloat16)
      .Case("Lowered", types::Lowered)
      .Case("Float", types::Float)
      .Case("Double", types::Double)
      .Case("Unset", types::Unset)
      .Cases("Bool", "Byte", "Char", "Short", "Int", "Long", types::Integral)
      .Default(types::Unknown);
}

StringRef floatingNameOf(TypeSet Types) {
  for (const StringRef Name : {"Half", "BFloat16", "Float", "Double"})
    if (Types == typeNamed(Name))
      return Name;
  return "";
}

TypedValue TypedValue::of(TypeSet Types) {
  TypedValue Made;
  Made.Types = Types;
  return Made;
}

TypedValue TypedValue::madeBy(const Term &Maker, TypeSet Types,
                              bool HasDimensions) {
  TypedValue Made = of(Types);
  Made.HasDimensions = HasDimensions;
  Made.History = {{&Maker, Types}};
  return Made;
}

TypedValue TypedValue::passing(const Term &Place) const {
  TypedValue Passed = *this;
  if (History.size() == MaxHistory)
    Passed.History.pop_back();
  if (!History.empty() && !Place.Where.File.empty() &&
      History.back().At != &Place)
    Passed.History.push_back({&Place, Types});
  return Passed;
}

TypedValue TypedValue::element(StringRef Key) const {
  for (const auto &[Name, Part] : Parts)
    if (Name == Key)
      return Part;
  TypedValue Any = *this;
  Any.Parts.clear();
  return Any;
}

void TypedValue::insert(StringRef Key, const TypedValue &Element) {
  auto Kept = std::exchange(Parts, {});
  join(Element.element(""));
  if (Key.empty())
    return;
  erase_if(Kept, [&](const auto &Part) { return Part.first == Key; });
  // Limit the nesting, or a loop could deepen it for ever.
  if (Kept.size() < MaxParts && all_of(Element.Parts, [](const auto &Part) {
        return Part.second.Parts.empty();
      }))
    Kept.emplace_back(Key, Element);
  Parts = std::move(Kept);
}

bool TypedValue::join(const TypedValue &Other) {
  if (Other.isNothing())
    return false;
  if (isNothing()) {
    *this = Other;
    return true;
  }
  const auto Summary = [&] {
    return std::tuple(Types, HasDimensions, IsRegistered, StartsWithDenseLayer,
                      Model.size(), Parts.size());
  };
  const auto Before = Summary();
  // Prefer the history of the fp32 value, since that one will need the cast.
  if ((Other.Types & ~Types & types::Float) || History.empty())
    History = Other.History;
  Types |= Other.Types;
  HasDimensions &= Other.HasDimensions;
  IsRegistered |= Other.IsRegistered;
  StartsWithDenseLayer &= Other.StartsWithDenseLayer;
  if (Model != Other.Model)
    Model.clear();
  bool PartsChanged = false;
  for (auto &[Key, Part] : Parts)
    PartsChanged |= Part.join(Other.element(Key));
  return PartsChanged || Before != Summary();
}

std::string TypedValue::key() const {
  std::string Key = utostr(Types) + (HasDimensions ? "d" : "") +
                    (StartsWithDenseLayer ? "s" : "") +
                    (IsRegistered ? "r" : "") + Model + "@" +
                    utohexstr(reinterpret_cast<uintptr_t>(
                        History.empty() ? nullptr : History.front().At));
  for (const auto &[Name, Part] : Parts)
    Key.append("{").append(Name).append(":").append(Part.key()).append("}");
  return Key + ";";
}

static TypeSet promote(TypeSet Left, TypeSet Right) {
  if ((Left | Right) & (types::Unknown | types::Unset))
    return types::Unknown | ((Left | Right) & types::Any16Bit);
  if (Left == Right || Right == types::Integral)
    return Left;
  if (Left == types::Integral)
    return Right;
  return (Left | Right) & types::Double ? types::Double : types::Float;
}

static TypedValue promoted(const Term &Op, const TypedValue &Left,
                           const TypedValue &Right) {
  TypeSet Types = 0;
  for (TypeSet One = 1; One <= types::Unknown; One <<= 1)
    for (TypeSet Another = 1; Another <= types::Unknown; Another <<= 1) {
      if (!(Left.Types & One) || !(Right.Types & Another))
        continue;
      Types |= promote(One, Another);
      // A tensor with no dimensions does not widen one that has them.
      if (Op.Op == OpKind::Arithmetic && One != types::Integral &&
          Another != types::Integral)
        Types |= (Left.HasDimensions ? 0 : Another) |
                 (Right.HasDimensions ? 0 : One);
    }
  const bool RightDecides =
      Right.Types == Types ? Left.Types != Types : !(Left.Types & types::Float);
  TypedValue Result = TypedValue::of(Types);
  Result.History = (RightDecides ? Right : Left).History;
  Result.HasDimensions = Left.HasDimensions || Right.HasDimensions;
  return (Left.Types ^ Right.Types) & types::Any16Bit ? Result.passing(Op)
                                                      : Result;
}

/// Most maths gives floats for integers.
static TypedValue asFloating(TypedValue Result) {
  if (Result.Types & types::Integral)
    Result.Types = (Result.Types & ~types::Integral) | types::Unknown;
  return Result;
}

static TypedValue joined(const Term &Op, const TypedValue &List) {
  if (List.Parts.empty())
    return List.element("");
  TypedValue Result = List.Parts.front().second;
  for (const auto &[Key, Part] : drop_begin(List.Parts))
    Result = promoted(Op, Result, Part);
  return Result;
}

static TypedValue ownResultOf(const Term &Op, ArrayRef<TypedValue> Inputs) {
  TypedValue Anything;
  for (const TypedValue &Input : Inputs)
    Anything.Types |= Input.Types & types::Any16Bit;
  if (Inputs.empty())
    return Anything;
  TypedValue First = Inputs.front().element("");
  First.IsRegistered = false;
  First.Model.clear();
  switch (Op.Op) {
  case OpKind::Select:
  case OpKind::Gather:
  case OpKind::FactoryLike:
    First.HasDimensions &=
        StringRef(Op.Name).ends_with("_like") || Op.Name == "index_select";
    return First;
  case OpKind::View:
  case OpKind::KeepsType:
  case OpKind::Write:
  case OpKind::IndexedWrite:
  case OpKind::Convert:
    return First;
  case OpKind::Reduction:
    First.HasDimensions = false;
    [[fallthrough]];
  case OpKind::Fp32:
    return Inputs.size() == 1 ? asFloating(First) : Anything;
  case OpKind::Concat:
    First = joined(Op, Inputs.front());
    [[fallthrough]];
  case OpKind::Arithmetic:
    for (const TypedValue &Next : drop_begin(Inputs))
      First = promoted(Op, First, Next);
    First.HasDimensions |= Op.Op == OpKind::Concat;
    if (First.Types == types::Integral && Op.MakesFloats)
      return TypedValue::madeBy(Op, types::Float, First.HasDimensions);
    return Op.Op == OpKind::Concat ||
                   (First.Types == types::Integral && Op.Name != "div")
               ? First
               : asFloating(First);
  case OpKind::Product:
    First.HasDimensions &= !is_contained<StringRef>(
        {"einsum", "linalg_matmul", "matmul", "tensordot"}, Op.Name);
    return all_of(Inputs,
                  [&](const TypedValue &Each) {
                    return Each.Types == First.Types;
                  })
               ? First
               : Anything;
  case OpKind::Integral:
    return TypedValue::of(types::Integral);
  default:
    return Anything;
  }
}

TypedValue resultOf(const Term &Op, ArrayRef<TypedValue> Operands) {
  if (Op.Op == OpKind::Query || Op.Op == OpKind::Raw)
    return {};
  SmallVector<TypedValue, 2> Inputs;
  TypeSet Asked = types::Unset, Default = 0;
  for (const auto &[Operand, Value] : zip(Op.Operands, Operands)) {
    if (Operand.Role == OperandRole::Type)
      Asked = Value.Types;
    else if (Operand.Role == OperandRole::Default)
      Default = Value.Types;
    else if (Operand.Role == OperandRole::Input ||
             Operand.Role == OperandRole::Source)
      Inputs.push_back(Value);
  }
  TypedValue Result = Default
                          ? TypedValue::madeBy(Op, Default, Op.HasDimensions)
                          : ownResultOf(Op, Inputs);
  if (Asked == types::Unset)
    return Result;
  if (Op.Op == OpKind::Other)
    return TypedValue::of(types::Unknown | (Asked & types::Any16Bit));
  // mezzo's casts leave indices and flags alone, and see into containers.
  if (StringRef(Op.Name).starts_with("mezzo::"))
    Asked = (Result.Types & types::Integral) |
            (Result.Types == types::Integral ? 0 : Asked) |
            (Result.Types & (types::Unknown | types::Double) &&
                     !(Asked & types::Any16Bit)
                 ? types::Unknown
                 : 0);
  const TypeSet Kept = Asked & types::Unset ? Result.Types : 0;
  return TypedValue::madeBy(Op, (Asked & ~types::Unset) | Kept,
                            Result.HasDimensions);
}

} // namespace mezzo
