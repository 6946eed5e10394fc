#include "matchers/facts/FactsYaml.h"

#include "llvm/Support/TypeName.h"
#include "llvm/Support/YAMLTraits.h"

LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Site)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Flow)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Term)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Function)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::SourceFile)

#define MEZZO_FIELD(Name) Io.mapRequired(#Name, Value.Name)

#define MEZZO_UNLESS_DEFAULT(Name)                                             \
  Io.mapOptional(#Name, Value.Name, decltype(Value.Name)())

namespace mezzo {

/// `View` for the type `mezzo::View`, and for `Constant<mezzo::OpKind::View>`.
template <class T> std::string shortNameOf() {
  return llvm::getTypeName<T>().rsplit("::").second.rtrim('>').str();
}

template <auto Value> struct Constant;

/// Writes an enum by name. It must count from 0, and have at most 64 values.
template <class Enum> struct ByName {
  template <int... Values>
  static std::vector<std::string> names(std::integer_sequence<int, Values...>) {
    return {shortNameOf<Constant<static_cast<Enum>(Values)>>()...};
  }
  static void enumeration(llvm::yaml::IO &Io, Enum &Value) {
    static const auto Names = names(std::make_integer_sequence<int, 64>());
    for (const auto &[Index, Name] : llvm::enumerate(Names))
      Io.enumCase(Value, Name.c_str(), static_cast<Enum>(Index));
  }
};

} // namespace mezzo

namespace llvm::yaml {

#define MEZZO_ENUM(Name)                                                       \
  template <>                                                                  \
  struct ScalarEnumerationTraits<mezzo::Name> : mezzo::ByName<mezzo::Name> {}
MEZZO_ENUM(Annotation);
MEZZO_ENUM(FlowKind);
MEZZO_ENUM(FunctionRole);
MEZZO_ENUM(OpKind);
MEZZO_ENUM(OperandRole);
MEZZO_ENUM(Placement);
MEZZO_ENUM(SiteKind);
MEZZO_ENUM(TermKind);

template <> struct MappingTraits<mezzo::Span> {
  static void mapping(IO &Io, mezzo::Span &Value) {
    MEZZO_FIELD(File);
    MEZZO_FIELD(Begin);
    MEZZO_FIELD(End);
  }
  static constexpr bool flow = true;
};

template <> struct MappingTraits<mezzo::CallSyntax> {
  static void mapping(IO &Io, mezzo::CallSyntax &Value) {
    MEZZO_FIELD(HasReceiver);
    MEZZO_FIELD(ThroughPointer);
    MEZZO_FIELD(OnThis);
    MEZZO_FIELD(ReceiverInParentheses);
    MEZZO_FIELD(ReceiverEnd);
    MEZZO_FIELD(ArgumentsBegin);
    MEZZO_FIELD(HasArguments);
    MEZZO_FIELD(ResultIsUsed);
  }
  static constexpr bool flow = true;
};

template <> struct MappingTraits<mezzo::InsertionPoint> {
  static void mapping(IO &Io, mezzo::InsertionPoint &Value) {
    MEZZO_FIELD(Offset);
    MEZZO_FIELD(Neighbour);
    MEZZO_FIELD(Position);
  }
  static constexpr bool flow = true;
};

template <> struct MappingTraits<mezzo::Site> {
  static void mapping(IO &Io, mezzo::Site &Value) {
    MEZZO_FIELD(Kind);
    MEZZO_FIELD(Where);
    MEZZO_FIELD(FollowedFrom);
    MEZZO_FIELD(Bindings);
    MEZZO_FIELD(Syntax);
    MEZZO_FIELD(Insertion);
    MEZZO_UNLESS_DEFAULT(LoopBegin);
    MEZZO_UNLESS_DEFAULT(LoopEnd);
    MEZZO_UNLESS_DEFAULT(Name);
    MEZZO_UNLESS_DEFAULT(Callee);
    MEZZO_UNLESS_DEFAULT(Reason);
    MEZZO_UNLESS_DEFAULT(Obstacle);
    MEZZO_UNLESS_DEFAULT(IsConverted);
    MEZZO_UNLESS_DEFAULT(IsReadRaw);
    MEZZO_UNLESS_DEFAULT(IsForInput);
    MEZZO_UNLESS_DEFAULT(ReturnsSeveral);
    MEZZO_UNLESS_DEFAULT(HidesTensors);
    MEZZO_UNLESS_DEFAULT(IsParenthesised);
    MEZZO_UNLESS_DEFAULT(IsArgumentList);
    MEZZO_UNLESS_DEFAULT(IsSharded);
    MEZZO_UNLESS_DEFAULT(SparesArguments);
    MEZZO_UNLESS_DEFAULT(PassesTensors);
    MEZZO_UNLESS_DEFAULT(PassesModel);
    MEZZO_UNLESS_DEFAULT(PassesOptimizer);
  }
};

template <> struct MappingTraits<mezzo::Flow> {
  static void mapping(IO &Io, mezzo::Flow &Value) {
    MEZZO_FIELD(From);
    MEZZO_FIELD(To);
    MEZZO_FIELD(Via);
  }
  static constexpr bool flow = true;
};

template <> struct MappingTraits<mezzo::Term> {
  static void mapping(IO &Io, mezzo::Term &Value) {
    MEZZO_FIELD(Kind);
    MEZZO_UNLESS_DEFAULT(Op);
    MEZZO_UNLESS_DEFAULT(Name);
    MEZZO_UNLESS_DEFAULT(Where);
    MEZZO_UNLESS_DEFAULT(Key);
    MEZZO_UNLESS_DEFAULT(Role);
    MEZZO_UNLESS_DEFAULT(IsOutArgument);
    MEZZO_UNLESS_DEFAULT(HasDimensions);
    MEZZO_UNLESS_DEFAULT(MakesFloats);
    MEZZO_UNLESS_DEFAULT(AcceptsMixedTypes);
    MEZZO_UNLESS_DEFAULT(HasPaddingMask);
    MEZZO_UNLESS_DEFAULT(StartsWithDenseLayer);
    MEZZO_UNLESS_DEFAULT(HoldsModules);
    Io.mapOptional("Operands", Value.Operands);
  }
};

template <> struct MappingTraits<mezzo::Function> {
  static void mapping(IO &Io, mezzo::Function &Value) {
    MEZZO_FIELD(Id);
    MEZZO_FIELD(Role);
    MEZZO_FIELD(MayBeRoot);
    MEZZO_FIELD(ReadsModuleTensors);
    MEZZO_FIELD(TakesTensors);
    MEZZO_FIELD(Names16BitType);
    MEZZO_FIELD(IsLambda);
    MEZZO_FIELD(Annotated);
    MEZZO_FIELD(Overrides);
    MEZZO_FIELD(Sites);
    MEZZO_FIELD(Flows);
    MEZZO_FIELD(Body);
  }
};

template <> struct MappingTraits<mezzo::SourceFile> {
  static void mapping(IO &Io, mezzo::SourceFile &Value) {
    MEZZO_FIELD(Path);
    MEZZO_FIELD(Hash);
    MEZZO_FIELD(DeclaresFunctions);
  }
  static constexpr bool flow = true;
};

template <> struct MappingTraits<mezzo::FileFacts> {
  static void mapping(IO &Io, mezzo::FileFacts &Value) {
    MEZZO_FIELD(MainFile);
    MEZZO_FIELD(Compiles);
    MEZZO_FIELD(Sources);
    MEZZO_FIELD(Functions);
    MEZZO_FIELD(Undefined);
    MEZZO_FIELD(Contained);
    MEZZO_FIELD(ContainsWideModule);
  }
};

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
