#include "tool/driver/LoadedChecks.h"

#include "clang-tidy/ClangTidyModuleRegistry.h"
#include "clang-tidy/GlobList.h"
#include "rewrites/checks/CheckTable.h"
#include "clang/Lex/Preprocessor.h"

using namespace llvm;
using namespace clang::tidy;

namespace mezzo {

static ClangTidyCheckFactories findLoadedChecks() {
  ClangTidyCheckFactories Registered, Foreign;
  for (const auto &Module : ClangTidyModuleRegistry::entries())
    Module.instantiate()->addCheckFactories(Registered);
  for (const auto &Check : Registered)
    if (none_of(checkTable(), [&](const CheckEntry &Own) {
          return Own.Name == Check.getKey();
        }))
      Foreign.registerCheckFactory(Check.getKey(), Check.getValue());
  return Foreign;
}

const ClangTidyCheckFactories &loadedChecks() {
  static const ClangTidyCheckFactories Loaded = findLoadedChecks();
  return Loaded;
}

void LoadedRun::start(ClangTidyContext &Context,
                      clang::Preprocessor &Directives) {
  Checks = loadedChecks().createChecksForLanguage(&Context);
  for (const auto &Check : Checks) {
    Check->registerMatchers(&Matchers);
    Check->registerPPCallbacks(Directives.getSourceManager(), &Directives,
                               &Directives);
  }
}

void LoadedRun::finish(clang::ASTContext &Context) {
  if (!Checks.empty())
    Matchers.matchAST(Context);
}

std::vector<StringRef> allCheckNames() {
  std::vector<StringRef> Names;
  for (const CheckEntry &Own : checkTable())
    Names.push_back(Own.Name);
  for (const auto &Check : loadedChecks())
    Names.push_back(Check.getKey());
  sort(Names);
  return Names;
}

std::vector<StringRef> checkNames(StringRef Globs) {
  std::vector<StringRef> Names = allCheckNames();
  const GlobList Enabled(Globs);
  erase_if(Names, [&](StringRef Name) { return !Enabled.contains(Name); });
  for (const CheckEntry &Own : checkTable())
    if (!Own.isEnabledBy(Globs))
      erase(Names, Own.Name);
  return Names;
}

} // namespace mezzo
