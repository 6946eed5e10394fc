#pragma once

#include "matchers/facts/Facts.h"
#include "clang/ASTMatchers/ASTMatchFinder.h"
#include "clang/Lex/Preprocessor.h"
#include "llvm/ADT/StringSet.h"

namespace mezzo {

/// Gathers the facts of each translation unit that its matchers are run on.
class FactCollector : public clang::ast_matchers::MatchFinder::MatchCallback {
public:
  /// Every check shares one collector, so only the first of these calls for a
  /// translation unit has an effect.
  void registerMatchers(clang::ast_matchers::MatchFinder &Finder);
  void watch(clang::Preprocessor &Preprocessor);

  void
  run(const clang::ast_matchers::MatchFinder::MatchResult &Result) override;
  void onEndOfTranslationUnit() override;

  std::vector<FileFacts> take() { return std::exchange(Collected, {}); }

private:
  struct Pending {
    bool HasMatchers = false;
    bool IsWatching = false;
    clang::ASTContext *Context = nullptr;
    llvm::SmallVector<const clang::FunctionDecl *> Functions;
    llvm::SmallVector<const clang::VarDecl *> Globals;
    llvm::StringSet<> Schedulers;
    llvm::SmallVector<clang::SourceLocation> EnteredFiles;
    llvm::SmallVector<clang::SourceRange> SkippedRanges;
  };
  class Watcher;

  Pending Current;
  std::vector<FileFacts> Collected;
};

} // namespace mezzo
