#include "rewrites/program/FigureScales.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <deque>
#include <map>

using namespace llvm;

namespace mezzo {
namespace {

/// The power of the batch's size that a value is proportional to.
int degreeOf(Scale Value) {
  if (Value == Scale::Count || Value == Scale::Sum)
    return 1;
  return Value == Scale::PerCount ? -1 : 0;
}

/// For a sum of two values, or a choice between them.
Scale mixOf(Scale Left, Scale Right) {
  const auto [Low, High] = std::minmax(Left, Right);
  if (High > Scale::Sum || Low <= Scale::Data)
    return High;
  if (Low == Scale::Global)
    return differsByRank(High) ? High : Low;
  if (degreeOf(Low) == degreeOf(High))
    return High;
  return differsByRank(High) ? Scale::Own : Scale::Fixed;
}

/// `Power` is -1 for a quotient.
Scale productOf(Scale Left, Scale Right, int Power) {
  const Scale High = std::max(Left, Right);
  if (High > Scale::Sum || High <= Scale::Global)
    return High == Scale::Data ? Scale::Fixed : High;
  const int Degree = degreeOf(Left) + Power * degreeOf(Right);
  if (differsByRank(High))
    return Degree == 0 ? Scale::Mean : Degree == 1 ? Scale::Sum : Scale::Own;
  return Degree == 1    ? Scale::Count
         : Degree == -1 ? Scale::PerCount
                        : Scale::Fixed;
}

/// For one text that runs with values of different scales.
Scale conflictOf(Scale Left, Scale Right) {
  const Scale High = std::max(Left, Right);
  if (Left == Right || High == Scale::Rank)
    return High;
  return differsByRank(High) ? Scale::Own : Scale::Fixed;
}

/// For an op whose operands mix to `Given`.
Scale resultOf(FormulaKind Op, Scale Given) {
  const bool HasRows = Given == Scale::Rows || Given == Scale::Turned;
  const Scale Plain = Given == Scale::Data ? Scale::Fixed : Given;
  switch (Op) {
  case FormulaKind::Own:
    return Given == Scale::Count ? Scale::Rows : Scale::Own;
  case FormulaKind::Shaped:
    if (Given == Scale::Count)
      return Scale::Rows;
    return differsByRank(Given) ? Scale::Own : Scale::Fixed;
  case FormulaKind::Turned:
    return HasRows ? Scale::Turned : Plain;
  case FormulaKind::Curved:
    if (Given == Scale::Sum)
      return Scale::Own;
    return differsByRank(Given) ? Given : Scale::Fixed;
  case FormulaKind::Sum:
  case FormulaKind::Mean:
    if (HasRows)
      return Op == FormulaKind::Sum ? Scale::Sum : Scale::Mean;
    return std::min(Plain, Scale::Own);
  case FormulaKind::Reduced:
    return differsByRank(Given) && Given != Scale::Rank ? Scale::Own : Plain;
  case FormulaKind::Length:
    if (Given == Scale::Data)
      return Scale::Global;
    if (Given == Scale::Turned)
      return Scale::Own;
    return Given == Scale::Rows ? Scale::Count : Scale::Fixed;
  default:
    return Plain;
  }
}

/// Tells apart one field of different variables.
std::string pathTo(const Formula &Field) {
  return Field.Operands.front().Name + "." + Field.Name;
}

} // namespace

/// Works out one value. A function's result depends on its arguments, so each
/// call has a frame.
class FigureScales::Query {
public:
  struct Value {
    Scale Whole = Scale::Fixed;
    /// Those of a tuple's elements.
    std::vector<Scale> Parts = {};
  };
  struct Frame {
    const Function *Running = nullptr;
    StringMap<Value> Known;
  };

  Query(const FigureScales &Scales, Edited Edits)
      : Scales(Scales), Edits(Edits) {}

  Value of(const Formula &Given, Frame &In) {
    switch (Given.Kind) {
    case FormulaKind::Constant:
      return {};
    case FormulaKind::Number:
    case FormulaKind::Object:
      return ofName(Given.Name, In);
    case FormulaKind::Field:
      return ofField(Given, In);
    case FormulaKind::Batch:
      return {Scales.Shared.Reads.count(Given.Where) ? Scale::Rows
                                                     : Scale::Fixed};
    case FormulaKind::Figure:
      if (const auto Changed = Edits ? Edits(Given.Where) : std::nullopt)
        return {*Changed};
      return of(Given.Operands.front(), In);
    case FormulaKind::Rank:
      return {Scale::Rank};
    case FormulaKind::Element: {
      const Value Tuple = of(Given.Operands.front(), In);
      const size_t Index = std::stoul(Given.Name);
      return {Index < Tuple.Parts.size()
                  ? Tuple.Parts[Index]
                  : resultOf(FormulaKind::Mix, Tuple.Whole)};
    }
    default:
      return ofOperation(Given, In);
    }
  }

  /// Where a function runs for all its callers at once.
  Frame Anywhere;

private:
  Value ofOperation(const Formula &Given, Frame &In) {
    std::vector<Value> Operands;
    Value Mixed;
    for (const Formula &Each : Given.Operands) {
      const Scale Next = Operands.emplace_back(of(Each, In)).Whole;
      Mixed.Whole = mixOf(Mixed.Whole, Next);
      Mixed.Parts.push_back(Next);
    }
    const bool Divides = Given.Kind == FormulaKind::Quotient;
    if ((Divides || Given.Kind == FormulaKind::Product) && Operands.size() > 1)
      return {
          productOf(Operands[0].Whole, Operands[1].Whole, Divides ? -1 : 1)};
    Mixed.Whole = resultOf(Given.Kind, Mixed.Whole);
    // A pair or a tuple that is converted to another keeps its elements.
    if (Given.Kind == FormulaKind::Tuple)
      return Operands.size() == 1 && Operands[0].Parts.size() > 1 ? Operands[0]
                                                                  : Mixed;
    if (Given.Kind != FormulaKind::Call ||
        Scales.Calls.named(Given.Name).empty())
      return {Mixed.Whole};
    Value Result;
    for (const Function *Target : Scales.Calls.named(Given.Name)) {
      Frame &Inner = Frames[{Target, Mixed.Parts}];
      Inner.Running = Target;
      for (const auto &[Index, Argument] : enumerate(Operands))
        Inner.Known[parameterValue(Target->Id, Index) + "="] = Argument;
      merge(Result, ofName(resultValue(Target->Id), Inner));
    }
    return Result;
  }

  static void merge(Value &Into, const Value &Other) {
    Into.Whole = mixOf(Into.Whole, Other.Whole);
    Into.Parts.resize(std::max(Into.Parts.size(), Other.Parts.size()));
    for (const auto &[Part, More] : zip(Into.Parts, Other.Parts))
      Part = mixOf(Part, More);
  }

  Value ofField(const Formula &Field, Frame &In) {
    if (const auto Mark = Scales.Marks.find(pathTo(Field));
        Mark != Scales.Marks.end())
      return {Mark->second};
    const Scale Object = of(Field.Operands.front(), In).Whole;
    if (Object == Scale::Data || Scales.sourcesOf(Field.Name).empty())
      return {Object};
    return ofName(Field.Name, In);
  }

  Value ofName(const std::string &Name, Frame &In) {
    if (const auto Mark = Scales.Marks.find(Name); Mark != Scales.Marks.end())
      return {Mark->second};
    // A variable that depends on itself takes its scale from its other values.
    if (const auto [Entry, IsNew] = In.Known.try_emplace(Name); !IsNew)
      return Entry->second;

    const auto Bound = In.Known.find(Name + "=");
    const bool IsBound = Bound != In.Known.end();
    std::optional<Value> Passed;
    if (IsBound)
      Passed = Bound->second;
    for (const Source &Each : Scales.sourcesOf(Name)) {
      if (!Each.IsArgument || IsBound)
        continue;
      const Value Next = of(*Each.Value, Anywhere);
      Passed = !Passed || Passed->Whole == Next.Whole
                   ? Next
                   : Value{conflictOf(Passed->Whole, Next.Whole)};
    }

    Value Result = Passed.value_or(Value());
    bool MayBeFixed = false;
    for (const Source &Each : Scales.sourcesOf(Name)) {
      if (Each.IsArgument)
        continue;
      In.Known[Name] = Result;
      const Value Next =
          of(*Each.Value, Each.Owner == In.Running ? In : Anywhere);
      MayBeFixed |= Next.Whole == Scale::Fixed && Next.Parts.empty() &&
                    Each.Value->Kind != FormulaKind::Shaped &&
                    Each.Value->Kind != FormulaKind::Constant;
      merge(Result, Next);
    }
    // One field may hold a rank's sum, and at another time a sum over all data.
    if (MayBeFixed && degreeOf(Result.Whole) != 0)
      Result.Whole = conflictOf(Result.Whole, Scale::Fixed);
    return In.Known[Name] = Result;
  }

  const FigureScales &Scales;
  const Edited Edits;
  std::map<std::pair<const Function *, std::vector<Scale>>, Frame> Frames;
};

FigureScales::FigureScales(const CallGraph &Calls, const SharedData &Shared)
    : Calls(Calls), Shared(Shared) {
  for (const Function *Owner : Calls.functions()) {
    for (const Assignment &Each : Owner->Figures.Assignments)
      Sources[Each.Name].push_back({&Each.Value, Owner, false});
    for (const Formula &Call : Owner->Figures.Calls)
      for (const Function *Target : Calls.named(Call.Name))
        for (const auto &[Index, Argument] : enumerate(Call.Operands))
          Sources[parameterValue(Target->Id, Index)].push_back(
              {&Argument, Owner, true});
  }
  for (const Site *Loader : Shared.Loaders) {
    const Formula &Size = Loader->get<site::Loader>().BatchSize;
    if (Size.Kind == FormulaKind::Constant && !Size.Name.empty())
      BatchLiterals.insert(Size.Name);
    markBatchSize(Size);
  }
  markDatasets();
}

Scale FigureScales::of(const Formula &Value, Edited Edits) const {
  Query Asked(*this, Edits);
  return Asked.of(Value, Asked.Anywhere).Whole;
}

StringRef variableIn(const Formula &Value) {
  if (Value.Kind == FormulaKind::Number || Value.Kind == FormulaKind::Object ||
      Value.Kind == FormulaKind::Field) {
    const auto [Name, Version] = StringRef(Value.Name).rsplit('\'');
    return all_of(Version, llvm::isDigit) ? Name : StringRef(Value.Name);
  }
  const bool IsSame = Value.Kind == FormulaKind::Figure ||
                      Value.Kind == FormulaKind::Mix ||
                      Value.Kind == FormulaKind::Turned;
  return IsSame && Value.Operands.size() == 1 ? variableIn(Value.Operands[0])
                                              : "";
}

bool FigureScales::isMadeFrom(const Formula &Value, FormulaKind Kind,
                              Edited Edits) const {
  return hasPart(Value, Edits, [&](const Formula &Part) {
    return Part.Kind == Kind &&
           (Kind != FormulaKind::Batch || Shared.Reads.count(Part.Where));
  });
}

bool FigureScales::isWeightedByCount(const Formula &Value, Edited Edits) const {
  const auto IsOfCount = [&](const Formula &Part) {
    return is_contained({Scale::Count, Scale::PerCount}, of(Part, Edits));
  };
  return IsOfCount(Value) || hasPart(Value, Edits, [&](const Formula &Part) {
           return (Part.Kind == FormulaKind::Product ||
                   Part.Kind == FormulaKind::Quotient) &&
                  differsByRank(of(Part, Edits)) &&
                  any_of(Part.Operands, IsOfCount);
         });
}

bool FigureScales::hasPosition(const Formula &Value) const {
  return hasPart(Value, nullptr, [&](const Formula &Part) {
    if (Part.Kind == FormulaKind::Positions)
      return differsByRank(of(Part));
    return Part.Kind == FormulaKind::Mix && Part.Operands.size() > 1 &&
           any_of(Part.Operands, [&](const Formula &Each) {
             return of(Each) == Scale::Count;
           });
  });
}

bool FigureScales::hasPart(const Formula &Value, Edited Edits,
                           function_ref<bool(const Formula &)> IsWanted) const {
  StringSet<> Seen;
  std::vector<const Formula *> Queue{&Value};
  while (!Queue.empty()) {
    const Formula &Next = *Queue.back();
    Queue.pop_back();
    if (IsWanted(Next))
      return true;
    if (Next.Kind == FormulaKind::Length ||
        (Next.Kind == FormulaKind::Figure && Edits && Edits(Next.Where)))
      continue;
    append_range(Queue, make_pointer_range(Next.Operands));
    if (Seen.insert(Next.Name).second)
      for (const Source &Each : sourcesOf(Next.Name))
        Queue.push_back(Each.Value);
  }
  return false;
}

ArrayRef<FigureScales::Source> FigureScales::sourcesOf(StringRef Name) const {
  const auto Known = Sources.find(Name);
  if (Known == Sources.end())
    return {};
  return Known->second;
}

void FigureScales::markBatchSize(const Formula &Value) {
  if (Value.Kind == FormulaKind::Figure || Value.Kind == FormulaKind::Quotient)
    return markBatchSize(Value.Operands.front());
  if (Value.Kind != FormulaKind::Number ||
      !Marks.try_emplace(Value.Name, Scale::Count).second)
    return;
  for (const Source &Each : sourcesOf(Value.Name))
    if (Each.Value->Kind != FormulaKind::Quotient)
      markBatchSize(*Each.Value);
}

// Data for training and for validation often have one origin. A variable
// belongs to the loader that it is nearest to.
void FigureScales::markDatasets() {
  std::deque<std::pair<const Formula *, bool>> Queue;
  for (const Site *Loader : Shared.Loaders)
    Queue.emplace_back(&Loader->get<site::Loader>().Dataset, true);
  for (const Site *Loader : Shared.WholeLoaders)
    Queue.emplace_back(&Loader->get<site::Loader>().Dataset, false);

  const auto Mark = [&](auto &Self, const Formula &Value, bool IsShared,
                        bool MayBeSize) -> void {
    const bool IsNumber = Value.Kind == FormulaKind::Number;
    const Scale Its = !IsShared  ? Scale::Fixed
                      : IsNumber ? Scale::Global
                                 : Scale::Data;
    if (Value.Kind == FormulaKind::Field) {
      Marks.try_emplace(pathTo(Value), Its);
    } else if (Value.Kind == FormulaKind::Object || (IsNumber && MayBeSize)) {
      if (Marks.try_emplace(Value.Name, Its).second)
        for (const Source &Each : sourcesOf(Value.Name))
          if (!IsNumber || Each.Value->Kind == FormulaKind::Number)
            Queue.emplace_back(Each.Value, IsShared);
    } else if (Value.Kind != FormulaKind::Element) {
      const bool Builds =
          is_contained({FormulaKind::Call, FormulaKind::Own,
                        FormulaKind::Shaped, FormulaKind::Tuple},
                       Value.Kind);
      for (const Formula &Each : Value.Operands)
        Self(Self, Each, IsShared, Builds);
    }
  };
  for (; !Queue.empty(); Queue.pop_front())
    Mark(Mark, *Queue.front().first, Queue.front().second, true);
}

} // namespace mezzo
