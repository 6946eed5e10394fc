#pragma once

#include "matchers/torch/SourceIndex.h"
#include "matchers/torch/TorchApi.h"
#include "matchers/torch/TorchTypes.h"

namespace mezzo {

/// What the scanners of one translation unit share.
struct Unit {
  explicit Unit(clang::ASTContext &Context)
      : Index(Context.getSourceManager(), Context.getLangOpts()),
        Torch(Context) {}

  SourceIndex Index;
  TorchApi Torch;
  TypeContents Types;
  /// For the lambda of a region or island, its captures' versions where it
  /// runs.
  llvm::DenseMap<const clang::DeclContext *,
                 llvm::DenseMap<const clang::ValueDecl *, unsigned>>
      CapturedVersions;
};

} // namespace mezzo
