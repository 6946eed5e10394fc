#include "tool/driver/OtherSources.h"

#include "tool/driver/WorkerPool.h"
#include "tool/output/Depfile.h"
#include "clang/Tooling/DependencyScanning/DependencyScanningTool.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using namespace clang::tooling;
using namespace clang::tooling::dependencies;

namespace mezzo {

/// Absolute paths, or nothing if the source cannot be preprocessed.
static std::optional<std::vector<std::string>>
filesReadBy(ArrayRef<CompileCommand> Commands,
            DependencyScanningService &Service) {
  DependencyScanningTool Scanner(Service);
  std::vector<std::string> Files;
  for (const CompileCommand &Each : Commands) {
    const auto Rule = expectedToOptional(
        Scanner.getDependencyFile(Each.CommandLine, Each.Directory));
    if (!Rule)
      return std::nullopt;
    for (const std::string &Word : wordsOfRule(*Rule)) {
      SmallString<256> Path(Word);
      sys::fs::make_absolute(Each.Directory, Path);
      Files.emplace_back(Path);
    }
  }
  return Files;
}

OtherSources::OtherSources(const CompileCommands &Commands,
                           const std::set<std::string> &Parsed, unsigned Jobs) {
  for (const std::string &Source : Commands.getAllFiles())
    if (isCxxSource(Source) && !Parsed.count(Source))
      Sources.push_back(Source);

  DependencyScanningService Service(ScanningMode::DependencyDirectivesScan,
                                    ScanningOutputFormat::Make);
  StringMap<SmallString<0>> RealPaths;
  std::mutex Lock;
  WorkerPool{Jobs}.run(Sources, "", "", [&](size_t Index) {
    const auto Files =
        filesReadBy(Commands.getCompileCommands(Sources[Index]), Service);
    const std::lock_guard Guard(Lock);
    if (!Files)
      return Unscanned.push_back(Index);
    for (const std::string &Path : *Files) {
      const auto [Real, IsNew] = RealPaths.try_emplace(Path);
      if (IsNew)
        std::ignore = sys::fs::real_path(Path, Real->second);
      Includers[Real->second].push_back(Index);
    }
  });
}

std::vector<std::string> OtherSources::take(std::vector<unsigned> Indices) {
  sort(Indices);
  std::vector<std::string> Taken;
  for (const unsigned Index : Indices)
    if (!Sources[Index].empty())
      Taken.push_back(std::exchange(Sources[Index], {}));
  return Taken;
}

std::vector<std::string>
OtherSources::takeRelatedTo(ArrayRef<FileFacts> Known) {
  std::vector<unsigned> Related = std::exchange(Unscanned, {});
  for (const FileFacts &File : Known)
    for (const SourceFile &Shared : File.Sources)
      if (Shared.DeclaresFunctions)
        append_range(Related, std::exchange(Includers[Shared.Path], {}));
  return take(std::move(Related));
}

std::vector<std::string> OtherSources::takeAll() {
  const auto All = seq<unsigned>(Sources.size());
  return take({All.begin(), All.end()});
}

} // namespace mezzo
