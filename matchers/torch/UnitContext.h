#pragma once

#include "matchers/torch/SourceIndex.h"
#include "matchers/torch/TorchApi.h"
#include "matchers/torch/TorchTypes.h"

namespace mezzo {

/// What the scanners of one translation unit share.
struct UnitContext {
  explicit UnitContext(clang::ASTContext &Context)
      : Index(Context.getSourceManager(), Context.getLangOpts()),
        Torch(Context) {}

  SourceIndex Index;
  TorchApi Torch;
  TypeContents Types;
  /// For the lambda of a region or an island: the version that each captured
  /// variable has there. See LocalVersions.
  llvm::DenseMap<const clang::DeclContext *,
                 llvm::DenseMap<const clang::ValueDecl *, unsigned>>
      CapturedVersions;
  /// Where the project names each constant. It is filled on first use.
  std::optional<llvm::DenseMap<const clang::ValueDecl *,
                               std::vector<const clang::DeclRefExpr *>>>
      ConstantUses;
};

} // namespace mezzo
