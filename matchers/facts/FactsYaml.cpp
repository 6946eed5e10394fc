#include "matchers/facts/FactsYaml.h"

#include "llvm/Support/YAMLTraits.h"

LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Site)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Flow)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Term)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::Function)
LLVM_YAML_IS_SEQUENCE_VECTOR(mezzo::SourceFile)

#define MEZZO_CASE(Name)                                                       \
  Io.enumCase(Value, #Name, std::decay_t<decltype(Value)>::Name)
#define MEZZO_FIELD(Name) Io.mapRequired(#Name, Value.Name)

#define MEZZO_UNLESS_DEFAULT(Name)                                             \
  Io.mapOptional(#Name, Value.Name, decltype(Value.Name)())

namespace llvm::yaml {

template <> struct ScalarEnumerationTraits<mezzo::SiteKind> {
  static void enumeration(IO &Io, mezzo::SiteKind &Value) {
    MEZZO_CASE(Call);
    MEZZO_CASE(Mention);
    MEZZO_CASE(Contains);
    MEZZO_CASE(Indirect);
    MEZZO_CASE(OtherCall);
    MEZZO_CASE(Layer);
    MEZZO_CASE(LightLayer);
    MEZZO_CASE(Container);
    MEZZO_CASE(Product);
    MEZZO_CASE(Argument);
    MEZZO_CASE(Operand);
    MEZZO_CASE(Factory);
    MEZZO_CASE(ExactBody);
    MEZZO_CASE(Hazard);
    MEZZO_CASE(Escape);
    MEZZO_CASE(OutStore);
    MEZZO_CASE(RawAccess);
    MEZZO_CASE(CustomFunction);
    MEZZO_CASE(InPlace);
    MEZZO_CASE(Positions);
    MEZZO_CASE(Upcast);
    MEZZO_CASE(Geometry);
    MEZZO_CASE(Parameters);
    MEZZO_CASE(Weights);
    MEZZO_CASE(Trainable);
    MEZZO_CASE(GradientUse);
    MEZZO_CASE(Checkpoint);
    MEZZO_CASE(ArchiveFile);
    MEZZO_CASE(ModelCast);
    MEZZO_CASE(TypeChoice);
    MEZZO_CASE(TypeTest);
    MEZZO_CASE(LibraryLoss);
    MEZZO_CASE(Reduction);
    MEZZO_CASE(LossTerm);
    MEZZO_CASE(Backward);
    MEZZO_CASE(Clip);
    MEZZO_CASE(Step);
    MEZZO_CASE(Derivative);
    MEZZO_CASE(Detach);
    MEZZO_CASE(Magnitude);
    MEZZO_CASE(ManualUpdate);
    MEZZO_CASE(Caution);
    MEZZO_CASE(Probe);
    MEZZO_CASE(Optimizer);
    MEZZO_CASE(Blocker);
    MEZZO_CASE(Loader);
    MEZZO_CASE(Pass);
    MEZZO_CASE(Batch);
    MEZZO_CASE(Device);
    MEZZO_CASE(DeviceTest);
    MEZZO_CASE(RankQuery);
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
    MEZZO_CASE(ModuleSetup);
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

template <> struct ScalarEnumerationTraits<mezzo::Passage> {
  static void enumeration(IO &Io, mezzo::Passage &Value) {
    MEZZO_CASE(Alias);
    MEZZO_CASE(Reshaped);
    MEZZO_CASE(Computed);
    MEZZO_CASE(Widened);
  }
};

template <> struct ScalarEnumerationTraits<mezzo::Annotation> {
  static void enumeration(IO &Io, mezzo::Annotation &Value) {
    MEZZO_CASE(None);
    MEZZO_CASE(Autocast);
    MEZZO_CASE(Fp32);
  }
};

template <> struct ScalarEnumerationTraits<mezzo::OpKind> {
  static void enumeration(IO &Io, mezzo::OpKind &Value) {
    MEZZO_CASE(Other);
    MEZZO_CASE(Query);
    MEZZO_CASE(View);
    MEZZO_CASE(Pick);
    MEZZO_CASE(Follow);
    MEZZO_CASE(Arithmetic);
    MEZZO_CASE(Join);
    MEZZO_CASE(Product);
    MEZZO_CASE(Write);
    MEZZO_CASE(IndexedWrite);
    MEZZO_CASE(Convert);
    MEZZO_CASE(Empty);
    MEZZO_CASE(Wide);
    MEZZO_CASE(Gather);
    MEZZO_CASE(Reduction);
    MEZZO_CASE(Strict);
    MEZZO_CASE(Factory);
    MEZZO_CASE(Range);
    MEZZO_CASE(Like);
    MEZZO_CASE(Integral);
    MEZZO_CASE(Raw);
    MEZZO_CASE(Dense);
    MEZZO_CASE(Norm);
    MEZZO_CASE(RunningNorm);
    MEZZO_CASE(Lookup);
    MEZZO_CASE(Container);
  }
};

template <> struct ScalarEnumerationTraits<mezzo::TermKind> {
  static void enumeration(IO &Io, mezzo::TermKind &Value) {
    MEZZO_CASE(Unknown);
    MEZZO_CASE(Block);
    MEZZO_CASE(Branch);
    MEZZO_CASE(Loop);
    MEZZO_CASE(Jump);
    MEZZO_CASE(Return);
    MEZZO_CASE(Unchecked);
    MEZZO_CASE(Call);
    MEZZO_CASE(Variable);
    MEZZO_CASE(Assign);
    MEZZO_CASE(Insert);
    MEZZO_CASE(Escape);
    MEZZO_CASE(Field);
    MEZZO_CASE(Store);
    MEZZO_CASE(Aggregate);
    MEZZO_CASE(Element);
    MEZZO_CASE(NewModel);
    MEZZO_CASE(Registered);
    MEZZO_CASE(Submodule);
    MEZZO_CASE(Weight);
    MEZZO_CASE(Share);
    MEZZO_CASE(CastModel);
    MEZZO_CASE(BareNorm);
    MEZZO_CASE(Type);
    MEZZO_CASE(Op);
    MEZZO_CASE(Region);
    MEZZO_CASE(Untyped);
  }
};

template <> struct ScalarEnumerationTraits<mezzo::Role> {
  static void enumeration(IO &Io, mezzo::Role &Value) {
    MEZZO_CASE(Input);
    MEZZO_CASE(Mask);
    MEZZO_CASE(Index);
    MEZZO_CASE(Source);
    MEZZO_CASE(Type);
    MEZZO_CASE(Default);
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
    MEZZO_FIELD(OnThis);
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
    MEZZO_FIELD(Bindings);
    MEZZO_FIELD(Syntax);
    MEZZO_FIELD(Gap);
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
    MEZZO_UNLESS_DEFAULT(TakesShare);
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
    MEZZO_UNLESS_DEFAULT(Serves);
    MEZZO_UNLESS_DEFAULT(Flag);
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
