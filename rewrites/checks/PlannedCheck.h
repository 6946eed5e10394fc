#pragma once

#include "clang-tidy/ClangTidyCheck.h"
#include "matchers/FactCollector.h"
#include "rewrites/checks/CheckTable.h"

namespace mezzo {

/// A check whose findings depend on the whole program. While a file is parsed
/// it only has facts collected. It reports later, from the merged plan.
class PlannedCheck : public clang::tidy::ClangTidyCheck {
public:
  PlannedCheck(const CheckEntry &Entry, clang::tidy::ClangTidyContext *Context,
               FactCollector &Collector)
      : ClangTidyCheck(Entry.Name, Context), Entry(Entry),
        Collector(Collector) {}

  void registerMatchers(clang::ast_matchers::MatchFinder *Finder) final {
    Collector.registerMatchers(*Finder);
  }
  void registerPPCallbacks(const clang::SourceManager &,
                           clang::Preprocessor *Preprocessor,
                           clang::Preprocessor *) final {
    Collector.watch(*Preprocessor);
  }

  llvm::StringRef name() const { return Entry.Name; }
  CheckId id() const { return Entry.Id; }

  /// Gives one of this check's decisions its message and its edits.
  Finding describe(const Decision &Made, SourceTexts &Texts) const;

  /// Emits the diagnostic and its notes, with `Fix` in place of its own.
  void report(const Finding &Found, const EditsByFile &Fix, SourceTexts &Texts);

private:
  const CheckEntry &Entry;
  FactCollector &Collector;
};

} // namespace mezzo
