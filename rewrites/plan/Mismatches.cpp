#include "rewrites/plan/Planners.h"

#include "rewrites/types/TypeTracer.h"

using namespace llvm;

namespace mezzo {
namespace {

std::string quoted(const Term &Op) {
  StringRef Name = Op.Name;
  Name.consume_front("operator");
  return "'" + Name.str() + "'";
}

std::string describeStep(const TypedValue::Step &Step, TypeSet Final) {
  const Term &At = *Step.At;
  const std::string Type = floatingNameOf(Final).str();
  switch (At.Kind) {
  case TermKind::NewModel:
    return "the model is built here, with " + Type + " weights";
  case TermKind::CastModel:
    return "the weights become " + Type + " here";
  case TermKind::Call:
    return "it is passed on here";
  case TermKind::Store:
    return "it is stored here";
  default:
    if (At.Op == OpKind::Convert)
      return "it is cast to " + Type + " here";
    if (At.Op == OpKind::Arithmetic || At.Op == OpKind::Concat)
      return quoted(At) + " promotes its other operands to " + Type + " here";
    return quoted(At) + " makes a " + Type + " tensor here";
  }
}

class MismatchFinder : TypeTracer {
public:
  using TypeTracer::TypeTracer;

  std::vector<Decision> run() {
    if (ChangesTypeRules ||
        !(Named & (types::Half | types::BFloat16 | types::Double)))
      return {};
    trace();
    std::vector<Decision> All;
    append_range(All, make_second_range(Found));
    return All;
  }

private:
  void startPass() override { Found.clear(); }

  void inspect(const Term &Op, MutableArrayRef<TypedValue> Operands) override {
    if (!isCertain() || Operands.empty() || !mustAgree(Op, Operands.front()))
      return;
    const TypedValue &First = Operands.front();
    for (const auto &[Operand, Value] :
         drop_begin(zip(Op.Operands, Operands))) {
      const bool Counts = Operand.Role == OperandRole::Input ||
                          Operand.Role == OperandRole::Source ||
                          Op.Op == OpKind::Raw;
      // A norm with fp32 weights takes 16-bit input.
      const bool IsMixedNorm =
          (Op.Op == OpKind::Norm || Op.Op == OpKind::RunningNorm) &&
          First.Types == types::Float && (Value.Types & types::Any16Bit);
      if (Counts && !IsMixedNorm && First.Types != Value.Types &&
          !floatingNameOf(First.Types).empty() &&
          !floatingNameOf(Value.Types).empty())
        return report(Op, First, Value);
    }
  }

  bool mustAgree(const Term &Op, const TypedValue &First) const {
    switch (Op.Op) {
    case OpKind::Product:
    case OpKind::IndexedWrite:
      return !Op.AcceptsMixedTypes;
    case OpKind::Dense:
    case OpKind::Fp32SameTypes:
    case OpKind::Raw:
      return true;
    case OpKind::Norm:
    case OpKind::RunningNorm:
      return !uses(TermKind::NormWithoutWeights) &&
             !StringRef(Op.Name).starts_with("Instance");
    case OpKind::Container:
      return First.StartsWithDenseLayer;
    default:
      return false;
    }
  }

  void report(const Term &Op, const TypedValue &First,
              const TypedValue &Second) {
    const ArrayRef<const Site *> Here = Calls.sitesFrom(Op.Where);
    if (Here.empty())
      return;
    const std::string One = floatingNameOf(First.Types).str(),
                      Other = floatingNameOf(Second.Types).str();
    Decision Made{CheckId::DtypeMismatch, Action::Mismatch, Here.front(),
                  quoted(Op) + " will throw: "};
    if (isLayerCall(Op.Op))
      Made.Reason += "its weights are " + One + ", but its input is " + Other;
    else if (Op.Op == OpKind::Raw)
      Made.Reason += "it reads a " + One + " tensor as " + Other;
    else
      Made.Reason += "its operands are " + One + " and " + Other;
    for (const TypedValue *Value : {&Second, &First})
      for (const TypedValue::Step &Step : Value->History)
        Made.Notes.push_back(
            {Step.At->Where, describeStep(Step, Value->Types)});
    Found.try_emplace(Op.Where, std::move(Made));
  }

  std::map<Span, Decision> Found;
};

} // namespace

std::vector<Decision> findMismatches(const ModelAnalysis &Models) {
  return MismatchFinder(Models.Calls).run();
}

} // namespace mezzo
