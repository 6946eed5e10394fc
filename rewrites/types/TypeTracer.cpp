#include "rewrites/types/TypeTracer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;

namespace mezzo {

// These keep the work linear in the program's size. Past them, values are
// unknown.
static constexpr unsigned MaxRunsPerFunction = 256, MaxCallDepth = 64;
// Sets of types only grow, so real programs reach a fixed point long before
// this.
static constexpr unsigned MaxIterations = 16;

TypeTracer::TypeTracer(const CallGraph &Calls) : Calls(Calls) {
  for (const Function *Defined : Calls.functions())
    indexTerms(Defined->Body);
}

void TypeTracer::indexTerms(const Term &Node) {
  Kinds.insert(static_cast<unsigned>(Node.Kind));
  ChangesTypeRules |= Node.Kind == TermKind::Untyped && Node.Name.empty();
  if (Node.Kind == TermKind::Type)
    Named |= typeNamed(Node.Name);
  if (Node.Kind == TermKind::Clobber)
    Clobbered.insert(Node.Name);
  if (Node.Kind == TermKind::Clobber || Node.Kind == TermKind::Assign ||
      Node.Kind == TermKind::Insert)
    Written.insert(Node.Name);
  for (const Term &Operand : Node.Operands) {
    if (Node.Kind == TermKind::Call && Operand.IsOutArgument)
      Written.insert(Operand.Name);
    indexTerms(Operand);
  }
}

void TypeTracer::trace() {
  HasChanged = true;
  for (unsigned Pass = 0;
       Pass < MaxIterations && std::exchange(HasChanged, false); ++Pass) {
    startPass();
    Results.clear();
    Runs.clear();
    for (const Function *Root : Calls.roots())
      runRoot(*Root);
    // A function that is reached in some other way may store into fields too.
    for (const Function *Defined : Calls.functions())
      if (!Runs.contains(Defined))
        runRoot(*Defined);
  }
}

void TypeTracer::runRoot(const Function &Root) {
  Now = {};
  run(Root, {}, Root.Body);
}

bool TypeTracer::State::join(const State &Other) {
  if (!Other.IsReachable)
    return false;
  if (!IsReachable) {
    *this = Other;
    return true;
  }
  bool Changed = Models.join(Other.Models);
  for (auto &[Name, Value] : Variables)
    if (const auto There = Other.Variables.find(Name);
        There != Other.Variables.end())
      Changed |= Value.join(There->second);
  return Changed;
}

SmallVector<TypedValue, 2> TypeTracer::evaluateOperands(const Term &Node) {
  SmallVector<TypedValue, 2> Operands;
  for (const Term &Operand : Node.Operands)
    Operands.push_back(Now.IsReachable ? evaluate(Operand) : TypedValue::of(0));
  return Operands;
}

TypedValue TypeTracer::evaluateBranch(const Term &Node) {
  const State Before = Now;
  State After;
  After.IsReachable = false;
  TypedValue Result = TypedValue::of(0);
  for (const Term &Alternative : Node.Operands) {
    Now = Before;
    Result.join(evaluate(Alternative));
    After.join(Now);
  }
  Now = std::move(After);
  return Result;
}

void TypeTracer::evaluateLoop(const Term &Node) {
  const auto OuterJumps = std::exchange(Stack.back().AtJumps, {});
  const auto RunBody = [&] {
    State Start = Now;
    evaluate(Node.Operands.front());
    bool Changed = Start.join(Now);
    for (const State &Jumped : std::exchange(Stack.back().AtJumps, {}))
      Changed |= Start.join(Jumped);
    Now = std::move(Start);
    return Changed;
  };
  {
    // Report nothing until the fixed point: an early iteration may pair a
    // branch with types that never reach it.
    const SaveAndRestore Uncertain(UncertainDepth, UncertainDepth + 1);
    for (unsigned Round = 0; Round < MaxIterations && RunBody();)
      ++Round;
  }
  if (isCertain())
    RunBody();
  Stack.back().AtJumps = OuterJumps;
}

TypedValue TypeTracer::run(const Function &Callee,
                           ArrayRef<TypedValue> Arguments, const Term &At) {
  ++Runs[&Callee];
  const std::string Caller = Stack.empty() ? Callee.Id : Stack.back().Context;
  Stack.push_back({&Callee, utohexstr(xxh3_64bits(Caller + At.Where.File +
                                                  utostr(At.Where.Begin)))});
  const SaveAndRestore InSetup(
      SetupDepth, SetupDepth + (Callee.Role == FunctionRole::ModuleSetup));
  // A lambda sees the variables around it, if its caller is their owner.
  auto Outer =
      Callee.IsLambda ? Now.Variables : std::exchange(Now.Variables, {});
  for (const auto &[Index, Argument] : enumerate(Arguments))
    if (Index > 0)
      Now.Variables[parameterValue(Callee.Id, Index - 1)] =
          Argument.passing(At);
    else if (!Callee.IsLambda)
      Now.Variables["this"] = Argument;

  evaluate(Callee.Body);
  Frame Done = std::move(Stack.back());
  Stack.pop_back();
  if (Done.AtReturn && Now.IsReachable)
    Now.Models.join(*Done.AtReturn);
  else if (Done.AtReturn)
    Now.Models = *Done.AtReturn;
  Now.Variables = std::move(Outer);
  Now.IsReachable = true;
  return Done.Result;
}

TypedValue TypeTracer::call(const Function &Callee,
                            ArrayRef<TypedValue> Arguments, const Term &At) {
  const bool IsRecursive = count_if(Stack, [&](const Frame &Each) {
                             return Each.Running == &Callee;
                           }) > 1;
  if (IsRecursive || Stack.size() > MaxCallDepth ||
      Runs.lookup(&Callee) > 2 * MaxRunsPerFunction) {
    if (uses(TermKind::CastModel) && !IsRecursive)
      invalidateModels();
    return unknown();
  }
  if (Runs.lookup(&Callee) > MaxRunsPerFunction)
    Arguments = {};
  const std::shared_ptr<const void> Models = Now.Models.identity();
  std::string Key = utohexstr(reinterpret_cast<uintptr_t>(Models.get())) + "/" +
                    utohexstr(reinterpret_cast<uintptr_t>(Scope)) +
                    (isCertain() ? "!" : "?") + (SetupDepth ? "s" : "");
  for (const TypedValue &Argument : Arguments)
    Key += Argument.key();
  if (const auto Known = Results[&Callee].find(Key);
      Known != Results[&Callee].end())
    return Known->second.Result;

  const unsigned ChangesBefore = ModelChanges;
  TypedValue Result = run(Callee, Arguments, At);
  if (ModelChanges == ChangesBefore && !Callee.IsLambda)
    Results[&Callee][Key] = {Result, Models};
  return Result;
}

TypedValue TypeTracer::evaluateCall(const Term &Node) {
  const SmallVector<TypedValue, 2> Arguments = evaluateOperands(Node);
  const ArrayRef<const Function *> Targets = Calls.named(Node.Name);
  // Of a virtual method's overriders, some may never meet these arguments.
  const SaveAndRestore Uncertain(UncertainDepth,
                                 UncertainDepth + (Targets.size() > 1));
  TypedValue Result = Targets.empty() ? unknown() : TypedValue::of(0);
  if (Targets.empty() && any_of(Arguments, [](const TypedValue &Each) {
        return !Each.Model.empty();
      }))
    invalidateModels();
  const ModelStates Before = Now.Models;
  for (const Function *Target : Targets)
    Result.join(call(*Target, Arguments, Node));
  if (Targets.size() > 1)
    Now.Models.join(Before);

  for (const auto &[Index, Operand] : enumerate(Node.Operands))
    if (Operand.IsOutArgument &&
        (Targets.empty() ||
         any_of(Targets, [&, Index = Index](const Function *Target) {
           return Written.contains(parameterValue(Target->Id, Index - 1));
         })))
      Now.Variables[Operand.Name] = unknown();
  return Result;
}

TypedValue TypeTracer::evaluate(const Term &Node) {
  switch (Node.Kind) {
  case TermKind::Branch:
    return evaluateBranch(Node);
  case TermKind::Loop:
    evaluateLoop(Node);
    return {};
  case TermKind::Call:
    return evaluateCall(Node);
  case TermKind::NewModel:
    return buildModel(Node);
  case TermKind::Region:
  case TermKind::Unchecked: {
    const SaveAndRestore Uncertain(UncertainDepth, UncertainDepth + 1);
    const TypedValue Result = evaluate(Node.Operands.front());
    return Node.Kind == TermKind::Region ? TypedValue() : Result;
  }
  case TermKind::Jump:
    Stack.back().AtJumps.push_back(Now);
    Now.IsReachable = false;
    return {};
  case TermKind::Return: {
    const TypedValue Returned = evaluate(Node.Operands.front());
    Frame &Top = Stack.back();
    Top.Result.join(Returned);
    if (Top.AtReturn)
      Top.AtReturn->join(Now.Models);
    else
      Top.AtReturn = Now.Models;
    Now.IsReachable = false;
    return {};
  }
  default:
    SmallVector<TypedValue, 2> Operands = evaluateOperands(Node);
    return evaluateValue(Node, Operands);
  }
}

} // namespace mezzo
