#include "tool/OtherSources.h"

#include "clang/Tooling/DependencyScanning/DependencyScanningTool.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace clang::tooling;
using namespace clang::tooling::dependencies;

namespace mezzo {

static bool isCxxSource(StringRef Path) {
  return is_contained<StringRef>({".cpp", ".cc", ".cxx", ".c++", ".C"},
                                 sys::path::extension(Path)) &&
         !sys::path::filename(Path).starts_with("cmake_pch");
}

/// The words of a Makefile rule, in which a backslash escapes a space.
static std::vector<std::string> wordsOf(StringRef Rule) {
  std::vector<std::string> Words(1);
  for (size_t I = 0; I < Rule.size(); ++I) {
    const StringRef Pair = Rule.substr(I, 2);
    if (Pair == "\\ " || Pair == "\\#" || Pair == "$$")
      Words.back() += Rule[++I];
    else if (!isSpace(Rule[I]))
      Words.back() += Rule[I];
    else if (!Words.back().empty())
      Words.emplace_back();
  }
  return Words;
}

OtherSources::OtherSources(const CompilationDatabase &Commands,
                           const std::set<std::string> &Parsed) {
  DependencyScanningService Service(ScanningMode::DependencyDirectivesScan,
                                    ScanningOutputFormat::Make);
  DependencyScanningTool Scanner(Service);
  StringMap<std::string> RealPaths;
  const auto RealPathOf = [&](StringRef Folder, StringRef Path) {
    SmallString<256> Absolute(Path), Real;
    sys::fs::make_absolute(Folder, Absolute);
    const auto [Entry, IsNew] = RealPaths.try_emplace(Absolute);
    if (IsNew && !sys::fs::real_path(Absolute, Real))
      Entry->second = Real.str();
    return Entry->second;
  };

  for (const std::string &Listed : Commands.getAllFiles()) {
    const std::string Source = RealPathOf("", Listed);
    if (!isCxxSource(Source) || Parsed.count(Source))
      continue;
    Headers &Included = Remaining[Source];
    for (const CompileCommand &Each : Commands.getCompileCommands(Listed)) {
      auto Rule = Scanner.getDependencyFile(Each.CommandLine, Each.Directory);
      Included.AreKnown &= !errorToBool(Rule.takeError());
      if (Included.AreKnown)
        for (const std::string &Word : wordsOf(*Rule))
          Included.RealPaths.insert(RealPathOf(Each.Directory, Word));
    }
  }
}

std::set<std::string> OtherSources::takeRelatedTo(ArrayRef<FileFacts> Known) {
  std::set<std::string> Related;
  for (const auto &[Source, Included] : Remaining)
    for (const FileFacts &File : Known)
      for (const SourceFile &Shared : File.Sources)
        if (!Included.AreKnown || (Shared.DeclaresFunctions &&
                                   Included.RealPaths.contains(Shared.Path)))
          Related.insert(Source);
  for (const std::string &Source : Related)
    Remaining.erase(Source);
  return Related;
}

std::set<std::string> OtherSources::takeAll() {
  const auto Sources = make_first_range(Remaining);
  std::set<std::string> All(Sources.begin(), Sources.end());
  Remaining.clear();
  return All;
}

} // namespace mezzo
