// Another project's clang-tidy plugin. Its check renames each use of a variable called `old`.

#include "clang-tidy/ClangTidyCheck.h"
#include "clang-tidy/ClangTidyModule.h"
#include "clang-tidy/ClangTidyModuleRegistry.h"

using namespace clang;
using namespace clang::ast_matchers;
using namespace clang::tidy;

namespace {

struct RenameCheck : ClangTidyCheck {
  RenameCheck(StringRef Name, ClangTidyContext *Context)
      : ClangTidyCheck(Name, Context), InNote(Options.get("InNote", false)) {}

  void storeOptions(ClangTidyOptions::OptionMap &Stored) override {
    Options.store(Stored, "InNote", InNote);
  }
  void registerMatchers(MatchFinder *Finder) override {
    Finder->addMatcher(declRefExpr(to(varDecl(hasName("old")))).bind("use"), this);
  }
  void check(const MatchFinder::MatchResult &Result) override {
    const SourceLocation Use = Result.Nodes.getNodeAs<Expr>("use")->getBeginLoc();
    const auto Fix = FixItHint::CreateReplacement(Use, "fresh");
    diag(Use, "this name is old") << (InNote ? FixItHint() : Fix);
    if (InNote)
      diag(Use, "rename it", DiagnosticIDs::Note) << Fix;
  }

  bool InNote;
};

struct OtherModule : ClangTidyModule {
  void addCheckFactories(ClangTidyCheckFactories &Factories) override {
    Factories.registerCheck<RenameCheck>("other-rename");
  }
};

const ClangTidyModuleRegistry::Add<OtherModule> Registration("other-module", "");

} // namespace
