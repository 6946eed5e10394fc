#pragma once

#include "matchers/facts/Facts.h"
#include "clang/AST/Decl.h"
#include "clang/Basic/SourceManager.h"

#include <map>
#include <optional>

namespace mezzo {

/// Turns one translation unit's locations and declarations into spans and names
/// that mean the same in every other.
class SourceIndex {
public:
  SourceIndex(const clang::SourceManager &Sources,
              const clang::LangOptions &Language)
      : Sources(Sources), Language(Language) {}

  /// False for system headers, and for LibTorch's and mezzo's however they are
  /// included.
  bool isProject(clang::SourceLocation Location);
  bool isProject(const clang::Decl &Declaration) {
    return isProject(Declaration.getLocation());
  }
  /// For a header that is about to be included.
  bool isLibrary(clang::FileEntryRef Header,
                 clang::SrcMgr::CharacteristicKind Kind) const;
  /// Whether it belongs to a library other than LibTorch, mezzo and C++'s own.
  bool isForeign(const clang::Decl &Declaration);
  /// Whether to parse a function's body. A library's template may be all that
  /// instantiates some project code, and what a foreign function does with
  /// tensors matters too.
  bool needsBodyOf(const clang::Decl &Function);

  /// The text of a token range, unless part of it is in a macro's body.
  std::optional<Span> spelledSpan(clang::SourceRange Tokens);
  /// As spelledSpan(), but for a macro's body it gives the place where the
  /// macro is used.
  Span spanOf(clang::SourceRange Tokens);
  /// Empty if there is no spelledSpan().
  llvm::StringRef textOf(clang::SourceRange Tokens) const;

  const std::string &pathOf(clang::FileID File);
  const std::string &idOf(const clang::FunctionDecl &Function);
  /// The name of a variable or a field in flows and terms.
  std::string valueOf(const clang::ValueDecl &Declaration);

  const clang::SourceManager &Sources;
  const clang::LangOptions &Language;

private:
  std::string realPathOf(clang::FileEntryRef File) const;
  Span toSpan(clang::CharSourceRange Characters);
  std::string placeOf(const clang::Decl &Declaration);

  llvm::DenseMap<clang::FileID, bool> ProjectFiles;
  std::map<clang::FileID, std::string> Paths;
  std::map<const clang::Decl *, std::string> FunctionIds;
};

} // namespace mezzo
