#include "rewrites/plan/CastTracer.h"

#include "rewrites/types/TypeTracer.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;

namespace mezzo {
namespace {

bool isAlways16Bit(TypeSet Types) {
  return Types != 0 && !(Types & ~types::Any16Bit);
}

class CastTracer : TypeTracer {
public:
  CastTracer(const PlanContext &Context, const CastAssumptions &Assumed)
      : TypeTracer(Context.Calls), Context(Context), Assumed(Assumed),
        HoldsFp32Modules(any_of(Context.Models.Whole.Files,
                                std::mem_fn(&FileFacts::ContainsFp32Module))) {}

  TracedCasts run() {
    trace();
    Found.WeightTypes = Named & types::Any16Bit;
    return std::move(Found);
  }

private:
  void startPass() override { Found = {}; }

  TypedValue unknown() const override {
    return TypedValue::of(Entry ? types::Unknown | types::Lowered
                                : types::Unknown);
  }

  /// Outside a model's call, marks and islands show the weights as fp32.
  TypedValue weightsOf(const TypedValue &Model,
                       TypeSet AsBuilt) const override {
    TypedValue Weights = TypeTracer::weightsOf(Model, AsBuilt);
    if (!Entry && isAlways16Bit(Weights.Types) && Context.Weights.HasMasters)
      Weights.Types = types::Float;
    // A run has one 16-bit type, whichever the program names.
    if (isAlways16Bit(Weights.Types))
      Weights.Types = types::Lowered;
    return Weights;
  }

  static TypedValue widened(TypedValue Value) {
    if (Value.Types & types::Any16Bit) {
      Value.Types = (Value.Types & ~types::Any16Bit) | types::Float;
      Value.History.clear();
    }
    for (auto &[Key, Part] : Value.Parts)
      Part = widened(Part);
    return Value;
  }

  TypedValue evaluate(const Term &Node) override {
    const Span &Where = Node.Where;
    // A block only leads up to the op that has the same text.
    if (Where.File.empty() || Node.Kind == TermKind::Block)
      return TypeTracer::evaluate(Node);
    if (Node.Kind == TermKind::Region || Assumed.Opaque.count(Where)) {
      const SaveAndRestore Outside(Entry, static_cast<const Span *>(nullptr));
      const SaveAndRestore Apart(Scope, static_cast<const void *>(nullptr));
      const SaveAndRestore Paused(IsPaused, true);
      return widened(TypeTracer::evaluate(Node));
    }
    if (Assumed.LoweredModels.count(Where) && !Node.Operands.empty()) {
      castModel(evaluate(Node.Operands.front()), types::Lowered, Node);
      return {};
    }
    if (Node.Name == "mezzo::upcast" || Node.Name == "mezzo::cast")
      Found.Finished.insert(Node.Operands.front().Where);
    if (const auto Next = Assumed.Entries.find(Where);
        Next != Assumed.Entries.end() && !IsPaused) {
      const SaveAndRestore Inside(Entry, Entry ? Entry : &*Next);
      const SaveAndRestore Apart(Scope, static_cast<const void *>(Entry));
      return widened(TypeTracer::evaluate(Node));
    }
    TypedValue Result = TypeTracer::evaluate(Node);
    if (Assumed.LoweredFactories.count(Where))
      return TypedValue::madeBy(Node, types::Lowered, Result.HasDimensions);
    return Assumed.Upcast.count(Where) ? widened(Result) : Result;
  }

  void refuse(const Term &At, StringRef Reason) {
    Found.Refused.try_emplace(*Entry, Note{At.Where, Reason.str()});
  }

  void demand(Action Cast, const Term &Operand,
              CheckId Check = CheckId::CastInput) {
    const ArrayRef<const Site *> Here = Calls.sitesAt(Operand.Where);
    const auto *Editable =
        find_if(Here, [](const Site *Each) { return takesCast(*Each); });
    const std::string Obstacle = Editable == Here.end()
                                     ? "it is not written out"
                                     : Context.obstacleTo(**Editable, Check);
    if (!Obstacle.empty())
      refuse(Operand, "this needs a cast, but " + Obstacle);
    else if (Found.Casts.try_emplace(Operand.Where, Cast).first->second != Cast)
      refuse(Operand,
             "this needs one cast for some callers, and another for others");
  }

  void lower(const Term &Operand, TypedValue &Value) {
    if (Value.Types == types::Integral || isAlways16Bit(Value.Types))
      return;
    const Term *Origin =
        Value.History.empty() ? nullptr : Value.History.front().At;
    if (Assumed.MayLowerFactories && Origin && Origin->Op == OpKind::Factory &&
        (Value.Types & types::Float) && Made.contains(Origin) &&
        !Accumulators.contains(Origin))
      Found.Factories.try_emplace(Origin->Where, Operand.Where);
    demand(Action::LowerOperand, Operand);
    Value = TypedValue::madeBy(Operand, types::Lowered, Value.HasDimensions);
  }

  void upcast(const Term &Operand, TypedValue &Value) {
    if (!(Value.Types & types::Any16Bit))
      return;
    demand(Action::UpcastOperand, Operand);
    Value = widened(Value);
  }

  void saturate(const Term &Operand, const TypedValue &Value) {
    const bool IsSaturated = Operand.Name == "mezzo::saturate";
    if (!IsSaturated && (Value.Types & (types::Float | types::Unknown)) &&
        Context.Wanted.isEnabled(CheckId::ConstantRange))
      demand(Action::SaturateMask, Operand, CheckId::ConstantRange);
  }

  void inspectContainer(const Term &Op, TypedValue &Weights) {
    if (HoldsFp32Modules)
      refuse(
          Op,
          "a container may hold a module that needs fp32, such as a Sigmoid");
    for (const Function *Forward : Calls.contained())
      if (!isAlways16Bit(call(*Forward,
                              {partOf(Weights),
                               TypedValue::madeBy(Op, types::Lowered, true)},
                              Op)
                             .Types))
        refuse(Op, "a module in a container may pass fp32 to the next, where "
                   "no cast can go");
    Weights.StartsWithDenseLayer = true;
  }

  void inspectLayer(const Term &Op, MutableArrayRef<TypedValue> Operands) {
    Found.Traced.insert(Op.Where);
    if (Op.Op == OpKind::RunningNorm && Context.Weights.HasMasters)
      return;
    if (Op.Op == OpKind::Dense && Op.HasPaddingMask)
      return refuse(Op, "LibTorch takes a padding mask only for fp32 scores");
    if (!isAlways16Bit(Operands.front().Types))
      return refuse(Op, "these weights are not known to be 16-bit");

    for (auto [Operand, Value] : drop_begin(zip(Op.Operands, Operands)))
      if (Operand.Role == OperandRole::Mask)
        saturate(Operand, Value);
      else if (Operand.Role != OperandRole::Index)
        lower(Operand, Value);
    if (Op.Op == OpKind::Container)
      inspectContainer(Op, Operands.front());
  }

  void inspectWrite(const Term &Op, MutableArrayRef<TypedValue> Operands) {
    const Term *Written = &Op.Operands.front();
    while (Written->Kind == TermKind::Op && !Written->Operands.empty() &&
           (Written->Op == OpKind::View || Written->Op == OpKind::Select ||
            Written->Op == OpKind::Write))
      Written = &Written->Operands.front();
    if (Written->Kind == TermKind::Field)
      refuse(Op, "a skipped step can undo this write only inside a region");
    const TypedValue &Target = Operands.front();
    if (!Target.History.empty() &&
        Accumulators.insert(Target.History.front().At).second)
      Found.Factories.erase(Target.History.front().At->Where);
    const bool MayBe16Bit = Target.Types & types::Any16Bit;
    for (auto [Operand, Value] : drop_begin(zip(Op.Operands, Operands))) {
      if (Operand.Role == OperandRole::Input && MayBe16Bit &&
          (Op.Name == "operator+=" || Op.Name == "add_"))
        saturate(Operand, Value);
      if (Operand.Role != OperandRole::Source)
        continue;
      if (!MayBe16Bit)
        upcast(Operand, Value);
      else if (isAlways16Bit(Target.Types) &&
               !StringRef(Op.Name).contains("add"))
        lower(Operand, Value);
      else
        refuse(Op, "this writes into a tensor that may be 16-bit, and would "
                   "have to be fp32");
    }
  }

  void inspect(const Term &Op, MutableArrayRef<TypedValue> Operands) override {
    if (!Entry)
      return;
    if (isLayerCall(Op.Op))
      return inspectLayer(Op, Operands);
    if ((Op.Op == OpKind::Write || Op.Op == OpKind::IndexedWrite) &&
        !Operands.empty())
      return inspectWrite(Op, Operands);
    // One in the entry's arguments makes an input, as any other code might.
    if (Op.Op == OpKind::Factory && !Entry->contains(Op.Where))
      Made.insert(&Op);
    if (Op.Op == OpKind::Product)
      Found.Traced.insert(Op.Where);
    for (auto [Operand, Value] : zip(Op.Operands, Operands)) {
      if (Operand.Role == OperandRole::Type &&
          (Value.Types & types::Any16Bit) && needsFp32(Op.Op)) {
        // Zeros and ones lose nothing on their way through 16 bits.
        if (Op.Op != OpKind::Factory)
          refuse(Op, "this takes a 16-bit type, which would round its values");
        else if (!Found.Finished.count(Op.Where))
          demand(Action::UpcastOperand, Op);
        Value = widened(Value);
      }
      if (Operand.Role != OperandRole::Input)
        continue;
      if (Op.Op == OpKind::Product)
        lower(Operand, Value);
      else if (needsFp32(Op.Op))
        upcast(Operand, Value);
    }
  }

  const PlanContext &Context;
  const CastAssumptions &Assumed;
  const bool HoldsFp32Modules;
  TracedCasts Found;
  /// The model call that is running.
  const Span *Entry = nullptr;
  bool IsPaused = false;
  /// Factories that run inside a model, and tensors that are written in place.
  DenseSet<const Term *> Made, Accumulators;
};

} // namespace

TracedCasts traceCasts(const PlanContext &Context,
                       const CastAssumptions &Assumed) {
  return CastTracer(Context, Assumed).run();
}

} // namespace mezzo
