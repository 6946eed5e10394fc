// What one translation unit says about training. Facts are plain data: paths,
// byte offsets and names. They outlive the AST, and can be stored.
#pragma once

#include "matchers/facts/Terms.h"

#include <cstdint>

namespace mezzo {

enum class SiteKind {
  // The call graph.
  Call,          ///< Of the project function `Callee`.
  FunctionRef,   ///< `Callee` is handed to other code, which may call it.
  FunctionalRef, ///< The same, to nn::Functional, so a container may call it.
  IndirectCall,  ///< A call through a function pointer or std::function.
  TemplateCall,  ///< Any other call in a template, whose text may serve many
                 ///< types.

  // Models.
  Layer,        ///< A library layer with matrix products or running statistics.
  LightLayer,   ///< One with weights but neither, such as an embedding.
  Container,    ///< Sequential or AnyModule, which hide the modules that they
                ///< call.
  Product,      ///< A matrix product or convolution, written as a function.
  Argument,     ///< A function's parameter that holds tensors.
  Operand,      ///< Of a library op.
  Factory,      ///< Of zeros, ones or noise.
  Fp32Function, ///< The start of a function that is annotated to stay in fp32.

  // Code that needs fp32, for `Reason`.
  Hazard,            ///< It must not run in a region at all.
  Escape,            ///< Its input outlives the region.
  OutParameterStore, ///< Its input goes into one of the function's parameters.
  RawAccess,      ///< Its input's memory is read, as `Name` if that is 16-bit.
  CustomFunction, ///< The same, and it must run in fp32 itself.
  InPlace,        ///< It changes its input in a way that 16 bits cannot hold.

  // Hints that a value must be exact.
  Positions,
  Upcast,
  Geometry, ///< A trigonometric function, an inverse or the like.

  // Weights.
  Parameters,  ///< The parameters of the model `Name` are listed.
  Weights,     ///< Any other way to a parameter.
  Trainable,   ///< A tensor is made to require a gradient.
  GradientUse, ///< A call that has the marked form `Name`.
  Checkpoint,  ///< The same, for saving and loading.
  /// An archive is written out. Weights may be in it if `PassesModel`.
  ArchiveFile,
  /// Of the model `Callee`, to the 16-bit type `Name` or one chosen at run
  /// time.
  ModelCast,
  TypeChoice, ///< The same, for a tensor.
  TypeTest,   ///< A comparison with a 16-bit type.

  // Losses.
  LibraryLoss,
  Reduction, ///< Arithmetic that ends in one number: perhaps a loss.
  LossPart,  ///< A local that only the loss with the value `Callee` reads.

  // Training.
  Backward,
  Clip,
  Step,
  AutogradGrad, ///< A call of autograd::grad.
  Detach,
  Magnitude,       ///< Only the size or the sign of its input counts.
  ManualUpdate,    ///< A tensor is changed by hand, next to a read of its
                   ///< gradient.
  Caution,         ///< It converts, but a person should read `Reason`.
  GradientRequest, ///< The gradient of an intermediate tensor is asked for.
  Optimizer,       ///< An optimizer is built.
  Blocker,         ///< The program cannot be converted, for `Reason`.

  // Data and devices.
  /// The name in a call that makes a data loader of the type `Name`. With a
  /// `Reason`, its data cannot be shared out.
  Loader,
  LoaderBegin, ///< One begins over a loader, of the type `Name` if that is
               ///< known.
  BatchRead,   ///< A loader's iterator is read.
  Device,      ///< One that may be a GPU. `Name` is its index, `?` or empty.
  DeviceTest,  ///< A comparison with a GPU that has no index.
  RankQuery,

  // What a person or an earlier run wrote.
  Region,
  Island,
  Attach,
};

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

struct Site {
  SiteKind Kind = SiteKind::TemplateCall;
  Span Where;
  /// Where the outermost loop around it starts, or else where it ends. What
  /// lies beyond in its function may run after it.
  unsigned FollowedFrom = 0;
  /// The innermost loop around it in its function. Both are 0 if there is none.
  unsigned LoopBegin = 0;
  unsigned LoopEnd = 0;
  std::string Name;
  std::string Callee;
  std::string Reason;
  /// Why this text cannot be rewritten. Empty if it can.
  std::string Obstacle;
  /// Structured bindings in this text, which a C++17 lambda must name.
  std::vector<std::string> Bindings;
  CallSyntax Syntax;
  InsertionPoint Insertion;
  bool IsConverted = false; ///< It is mezzo's call already.
  /// An operand whose memory is used, or an access that names no type.
  bool IsReadRaw = false;
  bool IsForInput = false;      ///< A backward for an input's gradient.
  bool ReturnsSeveral = false;  ///< The result is a container of tensors.
  bool HidesTensors = false;    ///< One that a region cannot upcast.
  bool IsParenthesised = false; ///< Its text could be a call's argument list.
  bool IsArgumentList = false;  ///< It is what a constructor is given.
  bool IsSharded = false;       ///< A loader that reads only its rank's part.
  bool SparesArguments = false; ///< A region that opens after they are made.
  // What a call hands over: as its object, as an argument, or inside one.
  bool PassesTensors = false;
  bool PassesModel = false;
  bool PassesOptimizer = false;

  /// Names the site's result in flows.
  std::string value() const {
    return Where.File + ":" + std::to_string(Where.Begin) + "-" +
           std::to_string(Where.End) + "/" +
           std::to_string(static_cast<int>(Kind));
  }
};

/// What happens to a tensor along a flow. The kinds are ordered, so that a
/// search can say "no more than reshaped".
enum class FlowKind {
  Alias,    ///< It is the same tensor.
  Reshaped, ///< It is viewed, moved, joined or combined with a number.
  Computed,
  Widened, ///< The result is never 16-bit, whatever went in.
};

/// An edge of the flow graph. Its ends are *values*: the names of variables,
/// fields, parameters, results and sites.
struct Flow {
  std::string From;
  std::string To;
  FlowKind Via = FlowKind::Alias;
};

inline std::string parameterValue(const std::string &Function, unsigned Index) {
  return Function + "#" + std::to_string(Index);
}

inline std::string resultValue(const std::string &Function) {
  return Function + "#result";
}

/// What a function stores through its reference and pointer parameters.
inline std::string outputValue(const std::string &Function) {
  return Function + "#output";
}

enum class FunctionRole {
  Plain,
  Main,
  ModuleMethod,
  ModuleSetup,      ///< A module's constructor or `reset`.
  OptimizerStep,    ///< Overrides Optimizer::step.
  AutogradFunction, ///< A member of a torch::autograd::Function.
};

enum class Annotation { None, Autocast, Fp32 };

/// A function, template instantiation or lambda, or the initialiser of a
/// global.
struct Function {
  std::string Id; ///< The same in every file that sees it.
  FunctionRole Role = FunctionRole::Plain;
  /// Whether it may run even if no call of it is seen. False for most functions
  /// in headers, which are then just unused.
  bool MayBeRoot = true;
  bool ReadsModuleTensors = false;
  bool TakesTensors = false;
  bool Names16BitType = false;
  bool IsLambda = false;
  Annotation Annotated = Annotation::None;
  std::vector<std::string> Overrides;
  std::vector<Site> Sites;
  std::vector<Flow> Flows;
  Term Body;
};

struct SourceFile {
  std::string Path;
  uint64_t Hash = 0; ///< Of the bytes that the offsets refer to.
  /// If not, sources that share this header need not be planned together.
  bool DeclaresFunctions = false;
};

struct FileFacts {
  std::string MainFile;
  bool Compiles = true;
  /// The main file and the project headers that it includes.
  std::vector<SourceFile> Sources;
  std::vector<Function> Functions;
  /// Project functions that another file must define.
  std::vector<std::string> Undefined;
  /// The `forward` of each project module that is put into a container.
  std::vector<std::string> Contained;
  /// Whether a library module that needs fp32, as Sigmoid does, is put in one.
  bool ContainsWideModule = false;
};

} // namespace mezzo
