#include "rewrites/types/TypeTracer.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace mezzo {

static StringRef wholeModelOf(const TypedValue &Part) {
  return StringRef(Part.Model).split(PathSeparator).first;
}

TypedValue TypeTracer::partOf(const TypedValue &Model, StringRef Name) {
  TypedValue Part;
  Part.Model = Model.Model;
  // `*` stands for any number of steps, so recursion makes no endless paths.
  if (!Part.Model.empty() && Part.Model.back() != '*')
    Part.Model += PathSeparator +
                  (StringRef(Part.Model).contains(Name) ? "*" : Name.str());
  return Part;
}

TypedValue TypeTracer::weightsOf(const TypedValue &Model,
                                 TypeSet AsBuilt) const {
  const TypedValue *Known = SharedModels.contains(wholeModelOf(Model))
                                ? nullptr
                                : Now.Models.find(Model.Model);
  if (!Known)
    return unknown();
  TypedValue Weights = *Known;
  if (Weights.Types & types::Unset)
    Weights.Types = (Weights.Types & ~types::Unset) | AsBuilt;
  return Weights;
}

void TypeTracer::invalidateModels() {
  Now.Models.clear();
  ++ModelChanges;
  ++Invalidations;
}

void TypeTracer::castModel(const TypedValue &Model, TypeSet To,
                           const Term &At) {
  if (To == types::Unset)
    return;
  if (Model.Model.empty() || Model.Model.back() == '*' ||
      SharedModels.contains(wholeModelOf(Model)))
    return invalidateModels();
  Now.Models.set(
      Model.Model,
      TypedValue::madeBy(At, To & types::Unset ? types::Unknown : To, false));
  ++ModelChanges;
}

void TypeTracer::share(const TypedValue &Model) {
  if (Model.Model.empty())
    return;
  if (const TypedValue *Known = Now.Models.find(Model.Model);
      !Known || Known->Types != types::Unset)
    invalidateModels();
  HasChanged |= SharedModels.insert(wholeModelOf(Model)).second;
}

TypedValue TypeTracer::buildModel(const Term &Node) {
  const unsigned InvalidationsBefore = Invalidations;
  {
    // The layers that are built for it are known by their place in it.
    ++SetupDepth;
    evaluateOperands(Node);
    --SetupDepth;
  }
  TypedValue Built;
  Built.StartsWithDenseLayer = Node.StartsWithDenseLayer;
  if (SetupDepth > 0)
    return Built;
  Built.Model = Stack.back().Context + ":" + utostr(Node.Where.Begin);
  Now.Models.set(Built.Model,
                 Invalidations == InvalidationsBefore
                     ? TypedValue::madeBy(Node, types::Unset, false)
                     : TypedValue());
  ++ModelChanges;
  return Built;
}

TypedValue TypeTracer::readField(const Term &Node,
                                 ArrayRef<TypedValue> Object) const {
  const auto Known = Fields.find(Node.Name);
  TypedValue Stored = Known == Fields.end() ? TypedValue::of(0) : Known->second;
  if (Object.empty() || !(Stored.IsRegistered || Node.HoldsModules))
    return Stored;
  TypedValue Part = weightsOf(partOf(Object.front(), Node.Name), Stored.Types);
  Part.Model = partOf(Object.front(), Node.Name).Model;
  Part.HasDimensions = Stored.HasDimensions;
  Part.StartsWithDenseLayer = Stored.StartsWithDenseLayer;
  return Part;
}

TypedValue TypeTracer::callLayer(const Term &Node,
                                 MutableArrayRef<TypedValue> Operands) {
  TypedValue &Weights = Operands.front();
  const TypedValue Module =
      std::exchange(Weights, weightsOf(Weights, types::Float));
  Weights.Model = Module.Model;
  Weights.StartsWithDenseLayer = Module.StartsWithDenseLayer;
  inspect(Node, Operands);
  const bool KeepsInputType = Node.Op == OpKind::RunningNorm ||
                              (Node.Op == OpKind::Norm && Operands.size() > 1 &&
                               Weights.Types == types::Float);
  if (KeepsInputType ||
      (Node.Op == OpKind::Norm && uses(TermKind::NormWithoutWeights)))
    return Operands.size() > 1 ? Operands[1] : unknown();
  if (Node.Op == OpKind::Container && !Weights.StartsWithDenseLayer)
    return unknown();
  return TypedValue::madeBy(Node, Weights.Types, true);
}

TypedValue TypeTracer::evaluateValue(const Term &Node,
                                     MutableArrayRef<TypedValue> Operands) {
  switch (Node.Kind) {
  case TermKind::Block:
    return Operands.back();
  case TermKind::Variable: {
    const auto Known = Now.Variables.find(Node.Name);
    return Known == Now.Variables.end() || Clobbered.contains(Node.Name)
               ? unknown()
               : Known->second;
  }
  case TermKind::Assign:
    return Now.Variables[Node.Name] = Operands.front();
  case TermKind::Insert:
    Now.Variables[Node.Name].insert(Node.Operands.front().Key,
                                    Operands.front());
    return {};
  case TermKind::Field:
    return readField(Node, Operands);
  case TermKind::Store: {
    TypedValue &Field =
        Fields.try_emplace(Node.Name, TypedValue::of(0)).first->second;
    // A part or a parameter that is replaced has a type of its own.
    if (Field.IsRegistered && SetupDepth == 0)
      invalidateModels();
    HasChanged |= Field.join(Operands.front().passing(Node));
    return Operands.front();
  }
  case TermKind::Aggregate: {
    TypedValue Whole = TypedValue::of(0);
    for (const auto &[Element, Value] : zip(Node.Operands, Operands))
      Whole.insert(Element.Key, Value);
    return Whole;
  }
  case TermKind::Element:
    return Operands.front().Model.empty() || !Operands.front().Parts.empty() ||
                   Operands.front().Types != types::Unknown
               ? Operands.front().element(Node.Name)
               : partOf(Operands.front());
  case TermKind::Registered:
    // A part that joins a model later has a type of its own.
    if (SetupDepth == 0)
      invalidateModels();
    Operands.front().IsRegistered = true;
    return Operands.front();
  case TermKind::Submodule:
    return partOf(Operands.front());
  case TermKind::Weight: {
    TypedValue Weight = weightsOf(Operands.front(), types::Float);
    Weight.HasDimensions = true;
    return Weight;
  }
  case TermKind::Share:
    share(Operands.front());
    return {};
  case TermKind::CastModel:
    castModel(Operands[0], Operands[1].Types, Node);
    return {};
  case TermKind::Untyped:
    invalidateModels();
    return {};
  case TermKind::Type:
    return TypedValue::of(typeNamed(Node.Name));
  case TermKind::Op:
    if (isLayerCall(Node.Op))
      return callLayer(Node, Operands);
    inspect(Node, Operands);
    return resultOf(Node, Operands);
  default: {
    TypedValue Anything = unknown();
    for (const TypedValue &Operand : Operands)
      Anything.Types |= Operand.Types & types::Any16Bit;
    return Anything;
  }
  }
}

} // namespace mezzo
