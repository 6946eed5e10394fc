// A site is a place in the source that matters to the conversion. Each kind of
// site is a struct in namespace `site`, and `Site` holds one of them.
#pragma once

#include "matchers/facts/Figures.h"
#include "llvm/Support/ErrorHandling.h"

#include <variant>
#include <vector>

namespace mezzo {

/// Where the parts of `receiver.method(arguments)` or `function(arguments)`
/// lie.
struct CallSyntax {
  bool HasReceiver = false;
  bool ThroughPointer = false;
  bool OnThis = false; ///< The receiver is not written.
  bool ReceiverInParentheses = false;
  unsigned ReceiverEnd = 0;
  unsigned ArgumentsBegin = 0; ///< Just after the opening parenthesis.
  bool HasArguments = false;
  bool ResultIsUsed = false;
};

enum class Placement { AfterStatement, BeforeStatement, AfterBrace };

/// Where a new statement can go.
struct InsertionPoint {
  unsigned Offset = 0;
  /// The statement, or else the opening brace, whose line sets the indentation.
  unsigned Neighbour = 0;
  Placement Position = Placement::AfterStatement;
};

enum class FileEffect {
  Changes, ///< It renames, removes, copies or links.
  MakesFolder,
  Writes,
  Reads,
  Saves, ///< `mezzo::save`
};

/// What a possible loss scale does to the tensor that flows into its site.
enum class ScaleRole { Multiplies, Divides, Other };

namespace site {

// The parts that several kinds share.

/// An expression that an edit may put in a region.
struct Wrappable {
  bool AvoidsLambda =
      false; ///< In one it might not compile, or not mean the same.
  bool IsVoid = false;
  bool ReturnsSeveral = false; ///< Its result is a container of tensors.
  bool HidesTensors = false;   ///< A region could not upcast its result.
};
struct NamedCall : Wrappable {
  std::string Name; ///< For messages.
};
/// A call that an edit may turn into a call of one of mezzo's functions.
struct Redirectable {
  CallSyntax Syntax;
};
struct Convertible : Redirectable {
  bool IsConverted = false; ///< It is mezzo's call already.
};
struct UsesFunction {
  std::string FunctionId;
};
/// A name in a signature, and a place for the body's new first statement.
struct InSignature {
  std::string Name;
  InsertionPoint Insertion;
};
/// Code whose behaviour changes if its input is 16-bit.
struct TypeSensitive {
  std::string Reason;
};

// The call graph.

/// A call of a project function. The flags count its object too.
struct Call : NamedCall, UsesFunction {
  bool PassesTensors = false, PassesModel = false, PassesOptimizer = false;
  bool ReturnsTensors = false;
};
struct FunctionRef : UsesFunction {};   ///< A function used as a callback.
struct FunctionalRef : UsesFunction {}; ///< One given to nn::Functional.
/// A call through a function pointer or std::function.
struct IndirectCall : Wrappable {
  bool PassesTensors = false;
};
/// Any other call in a template. Another instantiation may want to edit it.
struct TemplateCall : Wrappable {};

// Models.

struct Layer : NamedCall {};          ///< Has products or running statistics.
struct LightLayer : NamedCall {};     ///< Has only weights, as Embedding does.
struct Container : NamedCall {};      ///< A call of Sequential or AnyModule.
struct Product : NamedCall {};        ///< `matmul`, `conv2d` and the like.
struct Argument : InSignature {};     ///< A parameter that holds tensors.
struct Fp32Function : InSignature {}; ///< One annotated `mezzo: fp32`.
struct Activation {};                 ///< `relu`, `tanh` and the like.
struct Factory {};                    ///< `zeros`, `ones`, `eye` or noise.
/// A tensor operand of a library op.
struct Operand {
  bool IsList = false;          ///< It holds several tensors.
  bool CanBeMarked = false;     ///< `mezzo::weight` or `weights` may wrap it.
  bool IsReadRaw = false;       ///< The op uses its memory directly.
  bool IsViewed = false;        ///< The op's result shares its memory.
  bool IgnoresScale = false;    ///< The op only views, clears or rescales it.
  bool IsTested = false;        ///< The op asks whether it is finite.
  bool IsParenthesised = false; ///< A new call can reuse its parentheses.
};

// Code that needs fp32.

/// Code that must not run in a region at all.
struct Hazard {
  std::string Reason;
};
struct Escape : TypeSensitive {}; ///< A store that outlives the region.
struct OutParameterStore : TypeSensitive {};
struct InPlace : TypeSensitive {}; ///< A write that 16 bits cannot hold.
/// `Function::apply`, or a function of another library that may use a tensor's
/// memory.
struct CustomFunction : Wrappable, TypeSensitive {
  bool IsForeign = false;
};
/// `data_ptr`, an accessor or `from_blob`.
struct RawAccess : TypeSensitive {
  bool IsUntyped = false, Reads16Bit = false;
};

// Signs that a value must be exact.

struct Positions {}; ///< `arange` and the like.
struct Upcast {};    ///< `to(torch::kFloat)`
struct Geometry {};  ///< A trigonometric function, an inverse or the like.

// Weights.

/// A call of `model->parameters()`.
struct Parameters {
  std::string Model;        ///< The model's source text.
  InsertionPoint Insertion; ///< For a statement that uses the model.
};
/// Any other way to reach a parameter.
struct Weights {
  bool IsOfOptimizer = false;
};
struct Trainable {};                ///< A tensor is made to require a gradient.
struct GradientUse {};              ///< `grad()`
struct ValueClip : Redirectable {}; ///< `clip_grad_value_`
/// `save` or `load`.
struct Checkpoint : Redirectable {
  std::string MezzoFunction;
  bool StoresModelOrOptimizer = false;
  /// For `archive >> model`: the arguments of mezzo's call.
  std::string Arguments;
};
/// `archive.save_to(file)`
struct ArchiveFile : Redirectable {
  bool MayHoldModel = false;
};
/// `model->to(type)` with a type that may be 16-bit, or `mezzo::lower_weights`.
struct ModelCast : Convertible {
  std::string Model;
  std::string Dtype; ///< Empty unless it is a constant.
  bool IsGivenDtype = true;
};
/// A type for a tensor, which may be 16-bit.
struct TypeChoice {
  std::string Dtype; ///< Empty unless it is a constant.
};
struct TypeTest {}; ///< A comparison with a 16-bit type.

// Training.

struct Backward : Convertible {
  bool IsForInput = false; ///< It computes an input's gradient.
};
struct Clip : Convertible {
  /// The step that directly follows, and the text of its optimizer, if any.
  Span NextStep = {};
  std::string Optimizer = {};
  bool IsConditional = false; ///< It is the body of an `if` before that step.
};
struct Step : Convertible {};
struct AutogradGrad : Convertible {};
struct Detach {};
struct Magnitude {};    ///< Uses only its input's size or sign.
struct ManualUpdate {}; ///< Changes a tensor whose gradient is also read.
/// An optimizer may step here, with no call that could be edited.
struct HiddenStep {
  bool IsInLibrary = false;
  bool IsInactive = false; ///< It is in an `#if` branch that this build skips.
};
struct InactiveBackward {};
struct Write {};           ///< Any other change to the tensor that flows in.
struct WrittenValue {};    ///< What the write with the same text is given.
struct GradientRequest {}; ///< Asks for an intermediate tensor's gradient.
struct Optimizer {};       ///< An optimizer is built.
/// Code that converts, but that a person should check.
struct Caution {
  std::string Reason;
};
/// Code that prevents any conversion of its program.
struct Blocker {
  std::string Reason;
};

// Mixed precision of the program's own.

/// The name of a function that sets or reads `at::autocast`'s switch.
struct AutocastSwitch {
  std::string MezzoFunction; ///< Empty if it is mezzo's already.
};
/// The autocast keys that an `ExcludeDispatchKeyGuard` is given.
struct AutocastExclusion {};
/// A variable that may be a loss scale, or its inverse, where it is read.
struct ScaleUse {
  std::string Variable;
  ScaleRole Role = ScaleRole::Other;
  bool IsForAmpOp = false; ///< One of LibTorch's `_amp_` ops takes it.
};
struct Capture {}; ///< The object of `CUDAGraph::capture_begin`.

// Data and devices.

/// The function's name in a call of `make_data_loader`.
struct Loader {
  std::string LoaderType;
  std::string ReasonAgainstSharding; ///< Empty if it can be sharded.
  bool IsSharded = false;
  bool HasDistributedSampler = false;
  Formula Dataset = {}, BatchSize = {};
};
struct LoaderBegin {
  std::string LoaderType; ///< Empty if it is not known.
};
/// A call of `begin`, or the range of a loop, whose pass may be left early.
struct LeavablePass : Redirectable {};
struct BatchRead {}; ///< A loader's iterator is dereferenced.
/// A device that may be a GPU.
struct Device {
  std::string Index; ///< Empty unless it is a constant.
  bool HasRunTimeIndex = false;
  bool IsArgumentList = false; ///< The text is a constructor's arguments.
};
struct DeviceTest {}; ///< A comparison with a GPU that has no index.
struct RankQuery {};  ///< `mezzo::rank` or `mezzo::local_rank`.
/// A call that shows that the program reckons with its ranks itself, such as
/// `mezzo::average`.
struct OwnReckoning {};
struct OwnMpi {}; ///< `MPI_Init`

// Figures and files, of which each rank has its own.

/// A part of a FigureReader that an edit may wrap.
struct Figure {
  Formula Value;
  bool IsTensor = false;
  bool IsDivisor = false;
  /// Each `constexpr` that an edit here would make false.
  std::vector<Span> Keywords = {};
};
struct ConstexprKeyword {};
/// A variable that is zero when a loop begins, and that the loop only adds to.
struct Total {
  std::string Name;
  std::string Variable; ///< As a FigureReader names it.
  Span Loop;
  InsertionPoint Insertion; ///< After the loop.
};
/// The target of a statement that changes a variable, or a part of one.
struct StateUpdate {
  UpdateKind Kind = UpdateKind::Other;
  std::string Name;     ///< As it is written: `stats.hist`.
  std::string Variable; ///< That of `hist`.
  std::string Root;     ///< That of `stats`. Empty for `this`.
  Span Statement;
  Formula Value, Index;
  bool IsPart = false;
  bool ReducesBatch = false; ///< The maximum or minimum of `Value` goes in.
};
/// The same place, for each loop around it where the variable can be combined.
struct Collected {
  std::string Name;
  Span Loop;
  InsertionPoint Insertion; ///< After the loop.
  unsigned BodyBegin = 0;   ///< After the loop's brace, if it has one.
  Holding Holds = Holding::Other;
  bool CanBeMerged = false; ///< It holds only numbers and tensors.
};
/// The name of a function that works on files, or a path that is opened.
struct FileUse {
  FileEffect Effect = FileEffect::Changes;
  std::string MezzoFunction; ///< Empty if it is mezzo's already.
  bool IsPath = false;
};

// Calls of mezzo's that are in the source already.

struct Region : Wrappable {
  bool ExcludesArguments = false; ///< They are evaluated before it opens.
};
struct Island : Wrappable {
  bool IsGuard = false;
};
struct Attach {
  std::string Model;
};

using Kind = std::variant<
    Call, FunctionRef, FunctionalRef, IndirectCall, TemplateCall, Layer,
    LightLayer, Container, Product, Argument, Fp32Function, Factory, Operand,
    Hazard, Escape, OutParameterStore, InPlace, CustomFunction, RawAccess,
    Positions, Upcast, Geometry, Parameters, Weights, Trainable, GradientUse,
    Checkpoint, ArchiveFile, ModelCast, TypeChoice, TypeTest, Activation,
    ValueClip, AutocastSwitch, AutocastExclusion, ScaleUse, Capture,
    InactiveBackward, Backward, Clip, Step, AutogradGrad, Detach, Magnitude,
    ManualUpdate, GradientRequest, Optimizer, Caution, Blocker, Loader,
    LoaderBegin, LeavablePass, BatchRead, Device, DeviceTest, RankQuery, Region,
    Island, Attach, HiddenStep, Write, WrittenValue, OwnReckoning, OwnMpi,
    Figure, ConstexprKeyword, Total, FileUse, StateUpdate, Collected>;

} // namespace site

struct Site {
  site::Kind Kind;
  Span Where;
  /// Code beyond this offset in the site's function may run after the site. It
  /// is the start of the outermost loop around the site, or else the site's
  /// end.
  unsigned FollowedFrom = 0;
  /// The innermost loop around it in its function. Both are 0 if there is none.
  unsigned LoopBegin = 0, LoopEnd = 0;
  /// Why this text cannot be rewritten. Empty if it can.
  std::string Obstacle;

  /// Null for a site of another kind. `T` may also be a part that kinds share.
  template <class T> const T *getIf() const { return find<T>(Kind); }
  template <class T> T *getIf() { return const_cast<T *>(find<T>(Kind)); }
  template <class T> const T &get() const { return required(getIf<T>()); }
  template <class T> T &get() { return required(getIf<T>()); }
  template <class... Ts> bool is() const { return (getIf<Ts>() || ...); }
  /// Whether it is a `T` with this flag set: `has(&site::Call::PassesModel)`.
  template <class T> bool has(bool T::*Flag) const {
    return is<T>() && get<T>().*Flag;
  }

  bool hasKindOf(const Site &Other) const {
    return Kind.index() == Other.Kind.index();
  }
  bool hidesTensors() const { return has(&site::Wrappable::HidesTensors); }
  bool isConverted() const { return has(&site::Convertible::IsConverted); }
  /// Empty unless it calls a function by name.
  std::string calleeName() const {
    return is<site::NamedCall>() ? get<site::NamedCall>().Name : "";
  }
  /// Names the site's result in flows.
  std::string value() const {
    return Where.File + ":" + std::to_string(Where.Begin) + "-" +
           std::to_string(Where.End) + "/" + std::to_string(Kind.index());
  }

private:
  template <class T> static T &required(T *Part) {
    if (!Part)
      llvm::report_fatal_error("the site is of another kind");
    return *Part;
  }
  template <class T, class... Kinds>
  static const T *find(const std::variant<Kinds...> &Held) {
    if constexpr ((std::is_same_v<T, Kinds> || ...))
      return std::get_if<T>(&Held);
    else
      return std::visit([](const auto &Each) { return partOf<T>(&Each); },
                        Held);
  }
  template <class T> static const T *partOf(const T *Part) { return Part; }
  template <class T> static const T *partOf(const void *) { return nullptr; }
};

/// A predicate for algorithms, like llvm::IsaPred.
template <class... Ts>
inline constexpr auto IsSite =
    [](const Site &Found) { return Found.is<Ts...>(); };

} // namespace mezzo
