#pragma once

#include "clang-tidy/ClangTidyOptions.h"
#include "clang-tidy/GlobList.h"
#include "clang-tidy/NoLintDirectiveHandler.h"
#include "rewrites/edits/Findings.h"
#include "clang/Tooling/Core/Diagnostic.h"
#include "llvm/ADT/SetVector.h"

namespace mezzo {

enum class Exclusion { None, DisabledCheck, NoLint, HeaderFilter, LineFilter };

/// As a clause: "NOLINT excludes it". Empty for `None`.
llvm::StringRef clauseFor(Exclusion Cause);

/// clang-tidy's rules for hiding a diagnostic. It applies them to each as it is
/// emitted, which could drop half a conversion. These can be asked beforehand.
class Filters {
public:
  Filters(const clang::tidy::ClangTidyGlobalOptions &Global, SourceTexts &Texts)
      : Global(Global), Texts(Texts) {}

  /// A header is judged by the options of its includers, and passes if it does
  /// for one. Those that are not `IsNamed` count only if there is no other.
  void add(const FileFacts &Source,
           const clang::tidy::ClangTidyOptions &Options, bool IsNamed);

  Exclusion exclusionOf(llvm::StringRef Check, const Span &Where);
  bool isPromotedToError(llvm::StringRef Check, const Span &Where);

  /// Each NOLINTBEGIN or NOLINTEND without a partner, in the files asked about.
  llvm::ArrayRef<clang::tooling::Diagnostic> noLintErrors() const {
    return NoLintErrors;
  }

private:
  struct Rules {
    explicit Rules(const clang::tidy::ClangTidyOptions &Options);
    bool admitsHeader(llvm::StringRef Path) const;

    clang::tidy::CachedGlobList Checks, Errors;
    std::optional<llvm::Regex> Headers, ExcludedHeaders;
  };
  struct FileRules {
    bool IsSource = false;
    llvm::SmallSetVector<const Rules *, 1> Named, Unnamed;
  };

  llvm::ArrayRef<const Rules *> rulesFor(llvm::StringRef Path);
  bool hasNoLint(llvm::StringRef Check, const Span &Where);
  bool passesLineFilter(const Span &Where);

  const clang::tidy::ClangTidyGlobalOptions &Global;
  SourceTexts &Texts;
  /// By the text of their options, since most sources have the same.
  llvm::StringMap<Rules> Distinct;
  llvm::StringMap<FileRules> ByFile;
  clang::tidy::NoLintDirectiveHandler NoLint;
  llvm::SmallVector<clang::tooling::Diagnostic, 0> NoLintErrors;
};

} // namespace mezzo
