// What one translation unit says about training. Facts are plain data: paths,
// byte offsets and names. They outlive the AST, and can be stored.
#pragma once

#include "matchers/facts/Site.h"
#include "matchers/facts/Terms.h"

#include <cstdint>

namespace mezzo {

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

/// What any call through a pointer or a std::function is given.
inline constexpr const char *CallbackArguments = "callback#arguments";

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
  FigureFacts Figures;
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
  bool ContainsFp32Module = false;
};

} // namespace mezzo
