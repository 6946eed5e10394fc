#include "tool/driver/Configuration.h"

#include "rewrites/checks/StyleOption.h"
#include "rewrites/program/Paths.h"
#include "clang/Format/Format.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/SourceMgr.h"

using namespace llvm;
using clang::tidy::ClangTidyOptions;

namespace mezzo {

using Layer = Configuration::Layer;

static Expected<Layer> parseLayer(StringRef Text, const std::string &Origin) {
  std::string Cause;
  auto Parsed = clang::tidy::parseConfigurationWithDiags(
      MemoryBufferRef(Text, Origin), [&](const SMDiagnostic &Problem) {
        if (Cause.empty())
          Cause = (": line " + Twine(Problem.getLineNo()) + ": " +
                   Problem.getMessage())
                      .str();
      });
  if (!Parsed)
    return createStringError(displayPath(Origin) +
                             " is not a valid configuration" + Cause);
  return Layer{std::move(*Parsed), Origin};
}

static Expected<Layer> readLayer(const std::string &Path) {
  const auto Text = MemoryBuffer::getFile(Path);
  if (!Text)
    return createStringError("cannot read " + displayPath(Path) + ": " +
                             Text.getError().message());
  return parseLayer((*Text)->getBuffer(), Path);
}

static std::string folderOf(StringRef Source) {
  SmallString<256> Path(Source);
  std::ignore = sys::fs::make_absolute(Path);
  sys::path::remove_dots(Path, /*remove_dot_dot=*/true);
  return sys::path::parent_path(Path).str();
}

/// `--dump-config > .clang-tidy` empties the file before it is read.
static bool isFileWithText(const std::string &Path) {
  sys::fs::file_status Status;
  return !sys::fs::status(Path, Status) && sys::fs::is_regular_file(Status) &&
         Status.getSize() > 0;
}

/// Whether the globs choose some checks, and say nothing of mezzo's. Ending in
/// `-*` is how a folder is kept from every check.
static bool isAboutOtherChecks(StringRef Globs) {
  Globs = Globs.trim(", \t\r\n");
  return !Globs.empty() && !Globs.contains("mezzo") &&
         Globs.substr(Globs.find_last_of(",\n") + 1).trim() != "-*";
}

static Error checkPattern(StringRef Noun,
                          const std::optional<std::string> &Pattern) {
  if (std::string Problem;
      Pattern && !Pattern->empty() && !Regex(*Pattern).isValid(Problem))
    return createStringError("the " + Noun + " '" + *Pattern +
                             "' is not a regular expression: " + Problem);
  return Error::success();
}

static Error checkSettings(const ClangTidyOptions &Options, StringRef Source) {
  if (Error Problem = checkPattern("header filter", Options.HeaderFilterRegex))
    return Problem;
  if (Error Problem = checkPattern("excluding header filter",
                                   Options.ExcludeHeaderFilterRegex))
    return Problem;
  if (auto Format =
          clang::format::getStyle(*Options.FormatStyle, Source, "none");
      !Format)
    return createStringError("cannot use the format style '" +
                             *Options.FormatStyle +
                             "': " + toString(Format.takeError()));
  return readStyle(Options).takeError();
}

Expected<std::optional<Layer>> Configuration::layerFromFlags() const {
  if (Given.ConfigFile)
    return readLayer(*Given.ConfigFile);
  if (Given.Config)
    return parseLayer(*Given.Config, "--config");
  return std::nullopt;
}

Expected<std::vector<Layer>> Configuration::layersFor(StringRef Source) {
  Expected<std::optional<Layer>> FromFlags = layerFromFlags();
  if (!FromFlags)
    return FromFlags.takeError();
  std::vector<Layer> Layers;
  if (*FromFlags)
    Layers.push_back(std::move(**FromFlags));

  const std::string Start = folderOf(Source);
  for (StringRef Folder = Start;
       !Folder.empty() &&
       (Layers.empty() ||
        Layers.back().Options.InheritParentConfig.value_or(false));
       Folder = sys::path::parent_path(Folder)) {
    const std::string Path = (Folder.rtrim('/') + "/.clang-tidy").str();
    if (!isFileWithText(Path))
      continue;
    Expected<Layer> Found = readLayer(Path);
    if (!Found)
      return Found.takeError();
    Layers.push_back(std::move(*Found));
  }
  std::reverse(Layers.begin(), Layers.end());
  return Layers;
}

ClangTidyOptions Configuration::combine(ArrayRef<Layer> Layers) const {
  ClangTidyOptions Written;
  unsigned Order = 0;
  for (const Layer &Each : Layers)
    Written.mergeWith(Each.Options, ++Order);
  // A project's settings for other checks say nothing about converting it.
  if (isAboutOtherChecks(Written.Checks.value_or(""))) {
    *Written.Checks += ",mezzo-*";
    if (!Given.Config && !Given.ConfigFile) {
      Written.HeaderFilterRegex.reset();
      Written.SystemHeaders.reset();
      if (Written.WarningsAsErrors &&
          !StringRef(*Written.WarningsAsErrors).contains("mezzo"))
        *Written.WarningsAsErrors += ",-mezzo-*";
    }
  }

  ClangTidyOptions Options = ClangTidyOptions::getDefaults();
  Options.Checks = "mezzo-*";
  Options.HeaderFilterRegex = ".*";
  Options.mergeWith(Written, /*Order=*/0);
  Options.mergeWith(Given.Overrides, ++Order);
  return Options;
}

Expected<const ClangTidyOptions &> Configuration::optionsFor(StringRef Source) {
  const std::lock_guard Guard(Lock);
  const std::string Folder = folderOf(Source);
  if (const auto Known = ByFolder.find(Folder); Known != ByFolder.end())
    return Known->second;
  Expected<std::vector<Layer>> Layers = layersFor(Source);
  if (!Layers)
    return Layers.takeError();
  ClangTidyOptions Options = combine(*Layers);
  if (Error Problem = checkSettings(Options, Source))
    return Problem;
  return ByFolder[Folder] = std::move(Options);
}

} // namespace mezzo
