#pragma once

#include "clang-tidy/ClangTidyCheck.h"
#include "matchers/FactCollector.h"
#include "rewrites/edits/Findings.h"

namespace mezzo {

/// A check whose findings depend on the whole program. While a file is parsed
/// it only has facts collected. It reports later, from the merged plan.
class PlannedCheck : public clang::tidy::ClangTidyCheck {
public:
  PlannedCheck(llvm::StringRef Name, clang::tidy::ClangTidyContext *Context,
               FactCollector &Collector)
      : ClangTidyCheck(Name, Context), Name(Name), Collector(Collector) {}

  void registerMatchers(clang::ast_matchers::MatchFinder *Finder) final {
    Collector.registerMatchers(*Finder);
  }
  void registerPPCallbacks(const clang::SourceManager &,
                           clang::Preprocessor *Preprocessor,
                           clang::Preprocessor *) final {
    Collector.watch(*Preprocessor);
  }

  llvm::StringRef name() const { return Name; }
  virtual CheckId id() const = 0;

  /// Gives one of this check's decisions its message and its edits.
  Finding describe(const Decision &Made, SourceTexts &Texts) const;

  /// Emits the diagnostic and its notes, with `Fix` in place of its own.
  void report(const Finding &Found, const EditsByFile &Fix, SourceTexts &Texts);

protected:
  /// For the decisions that edit. `Source` is the text of the subject's file.
  virtual Finding describeEdit(const Decision &Made,
                               llvm::StringRef Source) const = 0;

private:
  std::string Name;
  FactCollector &Collector;
};

} // namespace mezzo
