// What LibTorch's functions, and mezzo's own, mean for mixed precision.
#pragma once

#include "matchers/facts/Terms.h"
#include "matchers/torch/Calls.h"
#include "clang/AST/ASTContext.h"
#include "clang/AST/ExprCXX.h"

namespace mezzo {

/// The groups of functions that the tool treats alike. makeRules() lists their
/// members.
enum class Api {
  None,
  // Models.
  Layer,
  LightLayer,
  Container,
  ScriptedModule,
  Functional,
  Product,
  Loss,
  Parameters,
  Weights,
  Register,
  NormWithoutWeights,
  // What a region cannot hold.
  RawAccess,
  FromBlob,
  Save,
  Load,
  Extract, ///< `archive >> value`
  ArchiveWrite,
  ArchiveSaveTo,
  Inserter,
  SensitiveInPlace,
  SetData,
  LegacyType, ///< `Tensor::type()`
  AutogradApply,
  Threads,
  // Training.
  Backward,
  AutogradGrad,
  ClipNorm,
  ClipValue,
  Step,
  ReadGradient,
  RequireGradient,
  ReplaceNan,
  RetainGradient,
  RegisterHook,
  // Data.
  MakeLoader,
  BeginPass,
  ReadBatch,
  // Other ways to manage precision.
  ModuleTo,
  DefaultDtype,
  AutocastSwitch,
  AmpOp, ///< `_amp_update_scale_` and the like.
  GraphCapture,
  // mezzo.
  MezzoRegion,
  MezzoIsland,
  MezzoAttach,
  MezzoBackward,
  MezzoClip,
  MezzoStep,
  MezzoGrad,
  MezzoLowerWeights,
  MezzoLower,
  MezzoUpcast,
  MezzoCast,
  MezzoLoader,
  MezzoDevice,
  MezzoRank,
  MezzoReckoning, ///< `mezzo::world_size`, `mezzo::average` and the like.
  MezzoShard,
  MezzoSwitch,
  MezzoOther,
};

/// Classifies functions by their declarations, so aliases and macros make no
/// difference.
class TorchApi {
public:
  explicit TorchApi(clang::ASTContext &Context) : Context(Context) {}

  Api of(const clang::FunctionDecl *Function);
  /// `None` unless `Expression` is a call.
  Api ofCall(const clang::Expr *Expression);

  /// The name of the ScalarType that `Expression` is known to be, or empty.
  llvm::StringRef dtypeOf(const clang::Expr &Expression) const;
  /// The first such name among a call's arguments.
  llvm::StringRef dtypeIn(const clang::CallExpr &Call) const;

  /// Every module type that a container holds.
  llvm::SmallVector<const clang::CXXRecordDecl *> containedModules() const;

private:
  clang::ASTContext &Context;
  llvm::DenseMap<const clang::FunctionDecl *, Api> Known;
};

inline bool is16Bit(llvm::StringRef Dtype) {
  return Dtype == "Half" || Dtype == "BFloat16";
}

/// Looks up an op, or a module without its `Impl`, in op_table/ops.def.
OpKind opKindNamed(llvm::StringRef Name);

/// Whether it is declared in LibTorch's `at` or `torch`, at any depth.
bool isInTorch(const clang::Decl &Declaration);

llvm::SmallVector<const clang::FunctionDecl *>
forwardsOf(const clang::CXXRecordDecl &Module);

} // namespace mezzo
