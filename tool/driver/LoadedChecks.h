#pragma once

#include "clang-tidy/ClangTidyCheck.h"
#include "clang-tidy/ClangTidyModule.h"

namespace mezzo {

/// The checks of the plugins that `--load` named, other than mezzo's own.
const clang::tidy::ClangTidyCheckFactories &loadedChecks();

/// The enabled ones among those, at work on one translation unit.
class LoadedRun {
public:
  /// Call before it is parsed, and finish() after.
  void start(clang::tidy::ClangTidyContext &Context,
             clang::Preprocessor &Directives);
  void finish(clang::ASTContext &Context);

private:
  std::vector<std::unique_ptr<clang::tidy::ClangTidyCheck>> Checks;
  clang::ast_matchers::MatchFinder Matchers;
};

/// Of mezzo's checks and the plugins', the names that `Globs` enable, sorted.
std::vector<llvm::StringRef> checkNames(llvm::StringRef Globs);
std::vector<llvm::StringRef> allCheckNames();

} // namespace mezzo
