#include "matchers/FactsYaml.h"

#include "llvm/Support/YAMLTraits.h"

LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Site)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Flow)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Function)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::SourceFile)

#define MEZZO_CASE(Name)                                                       \
  Io.enumCase(Value, #Name, std::decay_t<decltype(Value)>::Name)
#define MEZZO_FIELD(Name) Io.mapRequired(#Name, Value.Name)

namespace llvm::yaml {

template <> struct ScalarEnumerationTraits<mezzo::SiteKind> {
  static void enumeration(IO &Io, mezzo::SiteKind &Value) {
    MEZZO_CASE(Call);
    MEZZO_CASE(Mention);
    MEZZO_CASE(Contains);
    MEZZO_CASE(Indirect);
    MEZZO_CASE(OtherCall);
    MEZZO_CASE(Layer);
    MEZZO_CASE(Container);
    MEZZO_CASE(Product);
    MEZZO_CASE(Hazard);
    MEZZO_CASE(ValueHazard);
    MEZZO_CASE(OutStore);
    MEZZO_CASE(LibraryLoss);
    MEZZO_CASE(Reduction);
    MEZZO_CASE(LossTerm);
    MEZZO_CASE(Backward);
    MEZZO_CASE(Clip);
    MEZZO_CASE(Step);
    MEZZO_CASE(Derivative);
    MEZZO_CASE(ManualUpdate);
    MEZZO_CASE(Caution);
    MEZZO_CASE(Probe);
    MEZZO_CASE(Parameters);
    MEZZO_CASE(Optimizer);
    MEZZO_CASE(Blocker);
    MEZZO_CASE(Region);
    MEZZO_CASE(Island);
    MEZZO_CASE(Attach);
  }
};

template <> struct ScalarEnumerationTraits<mezzo::FunctionRole> {
  static void enumeration(IO &Io, mezzo::FunctionRole &Value) {
    MEZZO_CASE(Plain);
    MEZZO_CASE(Main);
    MEZZO_CASE(ModuleMethod);
    MEZZO_CASE(OptimizerStep);
    MEZZO_CASE(AutogradFunction);
  }
};

template <> struct ScalarEnumerationTraits<mezzo::GapPosition> {
  static void enumeration(IO &Io, mezzo::GapPosition &Value) {
    MEZZO_CASE(AfterStatement);
    MEZZO_CASE(BeforeStatement);
    MEZZO_CASE(AfterBrace);
  }
};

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
    MEZZO_FIELD(ReceiverInParentheses);
    MEZZO_FIELD(ReceiverEnd);
    MEZZO_FIELD(ArgumentsBegin);
    MEZZO_FIELD(HasArguments);
    MEZZO_FIELD(ResultIsUsed);
  }
  static constexpr bool flow = true;
};

template <> struct MappingTraits<mezzo::StatementGap> {
  static void mapping(IO &Io, mezzo::StatementGap &Value) {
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
    MEZZO_FIELD(Name);
    MEZZO_FIELD(Callee);
    MEZZO_FIELD(Reason);
    MEZZO_FIELD(Obstacle);
    MEZZO_FIELD(Bindings);
    MEZZO_FIELD(Syntax);
    MEZZO_FIELD(Gap);
    MEZZO_FIELD(IsConverted);
    MEZZO_FIELD(WantsFp32);
    MEZZO_FIELD(ReturnsSeveral);
    MEZZO_FIELD(PassesTensors);
    MEZZO_FIELD(PassesModel);
    MEZZO_FIELD(PassesOptimizer);
  }
};

template <> struct MappingTraits<mezzo::Flow> {
  static void mapping(IO &Io, mezzo::Flow &Value) {
    MEZZO_FIELD(From);
    MEZZO_FIELD(To);
  }
  static constexpr bool flow = true;
};

template <> struct MappingTraits<mezzo::Function> {
  static void mapping(IO &Io, mezzo::Function &Value) {
    MEZZO_FIELD(Id);
    MEZZO_FIELD(Role);
    MEZZO_FIELD(MayBeRoot);
    MEZZO_FIELD(ReadsModuleTensors);
    MEZZO_FIELD(TakesTensors);
    MEZZO_FIELD(Overrides);
    MEZZO_FIELD(Sites);
    MEZZO_FIELD(Flows);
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
