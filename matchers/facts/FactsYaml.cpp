#include "matchers/facts/FactsYaml.h"

#include "llvm/Support/TypeName.h"
#include "llvm/Support/YAMLTraits.h"

LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Site)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Span)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Flow)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Formula)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Assignment)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Condition)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::FigureReader)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::VariableUses)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Term)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Function)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::SourceFile)

#define MEZZO_FIELD(Name) Io.mapRequired(#Name, Value.Name)

#define MEZZO_OPTIONAL(Name)                                                   \
  Io.mapOptional(#Name, Value.Name, decltype(Value.Name)())

namespace mezzo {

/// `View` for the type `mezzo::View`, and for `Enumerator<OpKind::View>`.
template <class T> std::string shortNameOf() {
  return llvm::getTypeName<T>().rsplit("::").second.rtrim('>').str();
}

template <auto Value> struct Enumerator;

/// Writes an enum by name. It must count from 0, and have at most 64 values.
template <class Enum> struct ByName {
  template <int... Values>
  static std::vector<std::string> names(std::integer_sequence<int, Values...>) {
    return {shortNameOf<Enumerator<static_cast<Enum>(Values)>>()...};
  }
  static void enumeration(llvm::yaml::IO &Io, Enum &Value) {
    static const auto Names = names(std::make_integer_sequence<int, 64>());
    for (const auto &[Index, Name] : llvm::enumerate(Names))
      Io.enumCase(Value, Name.c_str(), static_cast<Enum>(Index));
  }
};

/// A mapping has one line for each field, or in flow style one for all.
struct BlockYaml {};
struct FlowYaml {
  static constexpr bool flow = true;
};

} // namespace mezzo

namespace llvm::yaml {

#define MEZZO_ENUM(Name)                                                       \
  template <>                                                                  \
  struct ScalarEnumerationTraits<mezzo::Name> : mezzo::ByName<mezzo::Name> {}
MEZZO_ENUM(Annotation);
MEZZO_ENUM(FigureUse);
MEZZO_ENUM(FileEffect);
MEZZO_ENUM(FlowKind);
MEZZO_ENUM(FormulaKind);
MEZZO_ENUM(FunctionRole);
MEZZO_ENUM(Holding);
MEZZO_ENUM(OpKind);
MEZZO_ENUM(OperandRole);
MEZZO_ENUM(Placement);
MEZZO_ENUM(ScaleRole);
MEZZO_ENUM(TermKind);
MEZZO_ENUM(UpdateKind);

#define MEZZO_MAPPING(Name, Style, ...)                                        \
  template <> struct MappingTraits<mezzo::Name> : mezzo::Style##Yaml {         \
    static void mapping(IO &Io, mezzo::Name &Value) { __VA_ARGS__; }           \
  }
MEZZO_MAPPING(Span, Flow, MEZZO_FIELD(File), MEZZO_FIELD(Begin),
              MEZZO_FIELD(End));
MEZZO_MAPPING(CallSyntax, Flow, MEZZO_FIELD(HasReceiver),
              MEZZO_FIELD(ThroughPointer), MEZZO_FIELD(OnThis),
              MEZZO_FIELD(ReceiverInParentheses), MEZZO_FIELD(ReceiverEnd),
              MEZZO_FIELD(ArgumentsBegin), MEZZO_FIELD(HasArguments),
              MEZZO_FIELD(ResultIsUsed));
MEZZO_MAPPING(InsertionPoint, Flow, MEZZO_FIELD(Offset), MEZZO_FIELD(Neighbour),
              MEZZO_FIELD(Position));
MEZZO_MAPPING(Formula, Block, MEZZO_FIELD(Kind), MEZZO_OPTIONAL(Name),
              MEZZO_OPTIONAL(Where),
              Io.mapOptional("Operands", Value.Operands));
MEZZO_MAPPING(Assignment, Block, MEZZO_FIELD(Name), MEZZO_FIELD(Value));
MEZZO_MAPPING(Condition, Block, MEZZO_FIELD(Covered), MEZZO_FIELD(Value),
              MEZZO_OPTIONAL(IsLoop));
MEZZO_MAPPING(FigureReader, Block, MEZZO_FIELD(Use), MEZZO_FIELD(Where),
              MEZZO_FIELD(Figures), MEZZO_OPTIONAL(Target),
              MEZZO_OPTIONAL(DeclaredAt), MEZZO_FIELD(Addend));
MEZZO_MAPPING(VariableUses, Block, MEZZO_FIELD(Variable),
              MEZZO_OPTIONAL(Declared), MEZZO_OPTIONAL(IsParameter),
              MEZZO_OPTIONAL(IsCaptured), MEZZO_FIELD(Reads));
MEZZO_MAPPING(FigureFacts, Block, MEZZO_FIELD(Assignments), MEZZO_FIELD(Calls),
              MEZZO_FIELD(Conditions), MEZZO_FIELD(Readers),
              MEZZO_FIELD(Variables), MEZZO_FIELD(Combined));

/// Maps the kind's name. On input it also makes the variant hold that kind.
template <class... Kinds>
static void mapKind(IO &Io, std::variant<Kinds...> &Kind) {
  static const std::string Names[] = {mezzo::shortNameOf<Kinds>()...};
  std::string Name = Names[Kind.index()];
  Io.mapRequired("Kind", Name);
  if (Io.outputting())
    return;
  static const std::variant<Kinds...> Defaults[] = {Kinds()...};
  if (const auto *Known = llvm::find(Names, Name); Known != std::end(Names))
    Kind = Defaults[Known - Names];
  else
    Io.setError("unknown kind of site: " + Name);
}

#define MEZZO_PART(Name, ...)                                                  \
  if (auto *Part = Value.getIf<mezzo::site::Name>())                           \
  __VA_ARGS__
#define MEZZO_OWN(Name) Io.mapRequired(#Name, Part->Name)

template <> struct MappingTraits<mezzo::Site> {
  static void mapping(IO &Io, mezzo::Site &Value) {
    mapKind(Io, Value.Kind);
    MEZZO_FIELD(Where);
    MEZZO_FIELD(FollowedFrom);
    MEZZO_OPTIONAL(LoopBegin);
    MEZZO_OPTIONAL(LoopEnd);
    MEZZO_OPTIONAL(Obstacle);
    MEZZO_PART(Wrappable, MEZZO_OWN(AvoidsLambda), MEZZO_OWN(IsVoid),
               MEZZO_OWN(ReturnsSeveral), MEZZO_OWN(HidesTensors));
    MEZZO_PART(NamedCall, MEZZO_OWN(Name));
    MEZZO_PART(Redirectable, MEZZO_OWN(Syntax));
    MEZZO_PART(Convertible, MEZZO_OWN(IsConverted));
    MEZZO_PART(UsesFunction, MEZZO_OWN(FunctionId));
    MEZZO_PART(InSignature, MEZZO_OWN(Name), MEZZO_OWN(Insertion));
    MEZZO_PART(TypeSensitive, MEZZO_OWN(Reason));
    MEZZO_PART(Call, MEZZO_OWN(PassesTensors), MEZZO_OWN(PassesModel),
               MEZZO_OWN(PassesOptimizer), MEZZO_OWN(ReturnsTensors));
    MEZZO_PART(IndirectCall, MEZZO_OWN(PassesTensors));
    MEZZO_PART(Operand, MEZZO_OWN(IsList), MEZZO_OWN(CanBeMarked),
               MEZZO_OWN(IsReadRaw), MEZZO_OWN(IsViewed),
               MEZZO_OWN(IgnoresScale), MEZZO_OWN(IsTested),
               MEZZO_OWN(IsParenthesised));
    MEZZO_PART(Hazard, MEZZO_OWN(Reason));
    MEZZO_PART(CustomFunction, MEZZO_OWN(IsForeign));
    MEZZO_PART(RawAccess, MEZZO_OWN(IsUntyped), MEZZO_OWN(Reads16Bit));
    MEZZO_PART(Parameters, MEZZO_OWN(Model), MEZZO_OWN(Insertion));
    MEZZO_PART(Weights, MEZZO_OWN(IsOfOptimizer));
    MEZZO_PART(Checkpoint, MEZZO_OWN(MezzoFunction),
               MEZZO_OWN(StoresModelOrOptimizer), MEZZO_OWN(Arguments));
    MEZZO_PART(ArchiveFile, MEZZO_OWN(MayHoldModel));
    MEZZO_PART(ModelCast, MEZZO_OWN(Model), MEZZO_OWN(Dtype),
               MEZZO_OWN(IsGivenDtype));
    MEZZO_PART(TypeChoice, MEZZO_OWN(Dtype));
    MEZZO_PART(HiddenStep, MEZZO_OWN(IsInLibrary), MEZZO_OWN(IsInactive));
    MEZZO_PART(AutocastSwitch, MEZZO_OWN(MezzoFunction));
    MEZZO_PART(ScaleUse, MEZZO_OWN(Variable), MEZZO_OWN(Role),
               MEZZO_OWN(IsForAmpOp));
    MEZZO_PART(Backward, MEZZO_OWN(IsForInput));
    MEZZO_PART(Clip, MEZZO_OWN(NextStep), MEZZO_OWN(Optimizer),
               MEZZO_OWN(IsConditional));
    MEZZO_PART(Caution, MEZZO_OWN(Reason));
    MEZZO_PART(Blocker, MEZZO_OWN(Reason));
    MEZZO_PART(Loader, MEZZO_OWN(LoaderType), MEZZO_OWN(ReasonAgainstSharding),
               MEZZO_OWN(IsSharded), MEZZO_OWN(HasDistributedSampler),
               MEZZO_OWN(Dataset), MEZZO_OWN(BatchSize));
    MEZZO_PART(LoaderBegin, MEZZO_OWN(LoaderType));
    MEZZO_PART(Device, MEZZO_OWN(Index), MEZZO_OWN(HasRunTimeIndex),
               MEZZO_OWN(IsArgumentList));
    MEZZO_PART(Figure, MEZZO_OWN(Value), MEZZO_OWN(IsTensor),
               MEZZO_OWN(IsDivisor), MEZZO_OWN(Keywords));
    MEZZO_PART(Total, MEZZO_OWN(Name), MEZZO_OWN(Variable), MEZZO_OWN(Loop),
               MEZZO_OWN(Insertion));
    MEZZO_PART(StateUpdate, Io.mapRequired("Update", Part->Kind),
               MEZZO_OWN(Name), MEZZO_OWN(Variable), MEZZO_OWN(Root),
               MEZZO_OWN(Statement), MEZZO_OWN(Value), MEZZO_OWN(Index),
               MEZZO_OWN(IsPart), MEZZO_OWN(ReducesBatch));
    MEZZO_PART(Collected, MEZZO_OWN(Name), MEZZO_OWN(Loop),
               MEZZO_OWN(Insertion), MEZZO_OWN(BodyBegin), MEZZO_OWN(Holds),
               MEZZO_OWN(CanBeMerged));
    MEZZO_PART(FileUse, MEZZO_OWN(Effect), MEZZO_OWN(MezzoFunction),
               MEZZO_OWN(IsPath));
    MEZZO_PART(Region, MEZZO_OWN(ExcludesArguments));
    MEZZO_PART(Island, MEZZO_OWN(IsGuard));
    MEZZO_PART(Attach, MEZZO_OWN(Model));
  }
};

MEZZO_MAPPING(Flow, Flow, MEZZO_FIELD(From), MEZZO_FIELD(To), MEZZO_FIELD(Via));
MEZZO_MAPPING(Term, Block, MEZZO_FIELD(Kind), MEZZO_OPTIONAL(Op),
              MEZZO_OPTIONAL(Name), MEZZO_OPTIONAL(Where), MEZZO_OPTIONAL(Key),
              MEZZO_OPTIONAL(Role), MEZZO_OPTIONAL(IsOutArgument),
              MEZZO_OPTIONAL(HasDimensions), MEZZO_OPTIONAL(MakesFloats),
              MEZZO_OPTIONAL(AcceptsMixedTypes), MEZZO_OPTIONAL(HasPaddingMask),
              MEZZO_OPTIONAL(StartsWithDenseLayer),
              MEZZO_OPTIONAL(HoldsModules),
              Io.mapOptional("Operands", Value.Operands));
MEZZO_MAPPING(Function, Block, MEZZO_FIELD(Id), MEZZO_FIELD(Role),
              MEZZO_FIELD(MayBeRoot), MEZZO_FIELD(ReadsModuleTensors),
              MEZZO_FIELD(TakesTensors), MEZZO_FIELD(Names16BitType),
              MEZZO_FIELD(IsLambda), MEZZO_FIELD(Annotated),
              MEZZO_FIELD(Overrides), MEZZO_FIELD(Sites), MEZZO_FIELD(Flows),
              MEZZO_FIELD(Body), MEZZO_FIELD(Figures));
MEZZO_MAPPING(SourceFile, Flow, MEZZO_FIELD(Path), MEZZO_FIELD(Hash),
              MEZZO_FIELD(DeclaresFunctions));
MEZZO_MAPPING(FileFacts, Block, MEZZO_FIELD(MainFile), MEZZO_FIELD(Compiles),
              MEZZO_FIELD(Sources), MEZZO_FIELD(Functions),
              MEZZO_FIELD(Undefined), MEZZO_FIELD(Contained),
              MEZZO_FIELD(ContainsFp32Module));

} // namespace llvm::yaml

namespace mezzo {

std::string toYaml(FileFacts Facts) {
  std::string Text;
  llvm::raw_string_ostream Stream(Text);
  llvm::yaml::Output Output(Stream, nullptr, /*WrapColumn=*/0);
  Output << Facts;
  return Text;
}

llvm::Expected<FileFacts> factsFromYaml(llvm::StringRef Text) {
  FileFacts Facts;
  llvm::yaml::Input Input(Text);
  Input >> Facts;
  if (Input.error())
    return llvm::errorCodeToError(Input.error());
  return Facts;
}

} // namespace mezzo
