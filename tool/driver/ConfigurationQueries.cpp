#include "tool/driver/ConfigurationQueries.h"

#include "clang-tidy/ClangTidyCheck.h"
#include "clang-tidy/GlobList.h"
#include "rewrites/checks/StyleOption.h"
#include "tool/driver/LoadedChecks.h"
#include "llvm/Support/WithColor.h"

using namespace llvm;
using namespace clang::tidy;

namespace mezzo {
namespace {

/// What the enabled checks of plugins store. `Read` gets the keys they look up.
ClangTidyOptions::OptionMap optionsOfLoadedChecks(const ClangTidyOptions &Given,
                                                  StringSet<> *Read = nullptr) {
  ClangTidyContext Context(std::make_unique<DefaultOptionsProvider>(
      ClangTidyGlobalOptions(), Given));
  clang::DiagnosticOptions EngineOptions;
  clang::DiagnosticsEngine Engine(new clang::DiagnosticIDs, EngineOptions,
                                  new clang::IgnoringDiagConsumer);
  Context.setDiagnosticsEngine(nullptr, &Engine);
  Context.setOptionsCollector(Read);
  ClangTidyOptions::OptionMap Stored;
  for (const auto &Check : loadedChecks().createChecks(&Context))
    Check->storeOptions(Stored);
  return Stored;
}

bool belongsToClangTidy(StringRef Name) {
  constexpr StringRef Modules[] = {
      "abseil",      "altera",      "android",
      "boost",       "bugprone",    "cert",
      "clang",       "concurrency", "cppcoreguidelines",
      "darwin",      "fuchsia",     "google",
      "hicpp",       "linuxkernel", "llvm",
      "llvmlibc",    "misc",        "modernize",
      "mpi",         "objc",        "openmp",
      "performance", "portability", "readability",
      "zircon"};
  constexpr StringRef GlobalOptions[] = {"IgnoreMacros", "IncludeStyle",
                                         "StrictMode"};
  return is_contained(Modules, Name.substr(0, Name.find_first_of("-*"))) ||
         is_contained(GlobalOptions, Name);
}

class Verifier {
public:
  Verifier() : Names(allCheckNames()) {
    ClangTidyOptions Everything;
    Everything.Checks = "*";
    optionsOfLoadedChecks(Everything, &KeySet);
    KeySet.insert_range(styleKeys());
    append_range(Keys, KeySet.keys());
    sort(Keys);
  }

  void verify(const Configuration::Layer &Layer) {
    Origin = Layer.Origin;
    for (const auto *Globs :
         {&Layer.Options.Checks, &Layer.Options.WarningsAsErrors})
      if (*Globs)
        verifyGlobs(**Globs);
    auto Written = to_vector(Layer.Options.CheckOptions.keys());
    sort(Written);
    for (const StringRef Key : Written)
      if (!KeySet.contains(Key) && !belongsToClangTidy(Key))
        complain("unknown check option '" + Key + "'" + hintFor(Key, Keys));
  }

  bool isClean() const { return IsClean; }

private:
  void verifyGlobs(StringRef Text) {
    const GlobList Globs(Text);
    for (const auto &Glob : Globs.getItems()) {
      if (Glob.Text.empty() || belongsToClangTidy(Glob.Text) ||
          any_of(Names, [&](StringRef Name) { return Glob.Regex.match(Name); }))
        continue;
      if (Glob.Text.contains('*'))
        complain("check glob '" + Glob.Text +
                 "' doesn't match any known check");
      else
        complain("unknown check '" + Glob.Text + "'" +
                 hintFor(Glob.Text, Names));
    }
  }

  static std::string hintFor(StringRef Written, ArrayRef<StringRef> Known) {
    constexpr unsigned MaxTypos = 4;
    const auto Distance = [&](StringRef To) {
      return Written.edit_distance(To);
    };
    const StringRef Closest =
        *min_element(Known, [&](StringRef Left, StringRef Right) {
          return Distance(Left) < Distance(Right);
        });
    return Distance(Closest) <= MaxTypos
               ? ("; did you mean '" + Closest + "'").str()
               : "";
  }

  void complain(const Twine &Message) {
    WithColor::warning(errs(), Origin) << Message << " [-verify-config]\n";
    IsClean = false;
  }

  StringSet<> KeySet;
  std::vector<StringRef> Names, Keys;
  StringRef Origin;
  bool IsClean = true;
};

} // namespace

void listChecks(const ClangTidyOptions &Options) {
  outs() << "Enabled checks:\n";
  for (const StringRef Name : checkNames(*Options.Checks))
    outs() << "    " << Name << "\n";
  outs() << "\n";
}

void dumpConfiguration(ClangTidyOptions Options) {
  ClangTidyOptions::OptionMap Stored = optionsOfLoadedChecks(Options);
  storeStyle(cantFail(readStyle(Options)), Options, Stored);
  Options.CheckOptions = std::move(Stored);
  outs() << configurationAsText(Options) << "\n";
}

bool verifyConfiguration(ArrayRef<Configuration::Layer> Layers) {
  Verifier Judge;
  for (const Configuration::Layer &Each : Layers)
    Judge.verify(Each);
  if (Judge.isClean())
    outs() << "No config errors detected.\n";
  return Judge.isClean();
}

} // namespace mezzo
