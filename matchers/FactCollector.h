#pragma once

#include "matchers/facts/Facts.h"
#include "clang/ASTMatchers/ASTMatchFinder.h"
#include "clang/Lex/Preprocessor.h"
#include "llvm/ADT/StringSet.h"

namespace mezzo {

/// Gathers the facts of one translation unit.
class FactCollector : clang::ast_matchers::MatchFinder::MatchCallback {
public:
  /// Call before the unit is parsed, and collect() after.
  void watch(clang::Preprocessor &Preprocessor);
  /// Matches only the project's declarations.
  FileFacts collect(clang::ASTContext &Context);

private:
  class Watcher;
  void registerMatchers(clang::ast_matchers::MatchFinder &Finder);
  void
  run(const clang::ast_matchers::MatchFinder::MatchResult &Result) override;

  llvm::SmallVector<const clang::FunctionDecl *> Functions;
  llvm::SmallVector<const clang::VarDecl *> Globals;
  llvm::StringSet<> Schedulers;
  llvm::SmallVector<clang::SourceLocation> EnteredFiles;
  llvm::SmallVector<clang::SourceRange> SkippedRanges;
};

} // namespace mezzo
