#include "tool/integration/OutputFolder.h"

#include "rewrites/program/Paths.h"
#include "tool/driver/RealPaths.h"
#include "tool/integration/CopiedProject.h"
#include "tool/integration/CopyText.h"
#include "tool/output/Depfile.h"
#include "tool/output/FileWriter.h"

using namespace llvm;

namespace mezzo {

/// For each source's real path, the file that stands for it.
static Expected<std::map<std::string, std::string>>
outputPathsOf(const CommandLine &Given) {
  std::map<std::string, std::string> Outputs;
  for (const std::string &Source : Given.Sources) {
    if (!reasonToSkip(Source).empty())
      continue;
    SmallString<256> Path(Given.OutputFolder);
    sys::path::append(Path, Source);
    if (is_contained(
            make_range(sys::path::begin(Source), sys::path::end(Source)), ".."))
      return createStringError("the copy of " + Source + " would not be in " +
                               Given.OutputFolder +
                               "; name it by its absolute path");
    if (const auto Text = MemoryBuffer::getFile(Path);
        Text && (!isCopyText((*Text)->getBuffer()) ||
                 sys::fs::equivalent(Path, Source)))
      return createStringError("--output-dir would overwrite " + Path +
                               ", which is not a converted copy");
    Outputs[realPathOf(Source)] = Path.str();
  }
  return Outputs;
}

Error fillOutputFolder(const CommandLine &Given, Configuration &Settings) {
  auto Named = sourcesToRead(Given.Sources);
  if (!Named || Named->empty())
    return Named.takeError();
  auto Commands = CompileCommands::load(Given, Settings);
  if (!Commands)
    return Commands.takeError();

  const auto Refuse = [](const std::string &Source, StringRef Cause) {
    return createStringError("--output-dir cannot convert " +
                             displayPath(Source) + ": " + Cause);
  };
  std::map<std::string, std::string> Outputs;
  if (Error Problem = outputPathsOf(Given).moveInto(Outputs))
    return Problem;
  CopiedProject Copied;
  if (Error Problem = convertToCopies(Given, **Commands, std::move(*Named))
                          .moveInto(Copied))
    return Problem;

  std::map<std::string, StringRef> Texts;
  for (const CopiedUnit &Unit : Copied.Units) {
    const std::string &Source = Unit.Files.front();
    if (!Unit.Copies.Forced.empty())
      return Refuse(Source, "its -include " +
                                Unit.Copies.Forced.begin()->first +
                                " needs edits. Write an #include instead");
    const StringRef Text = Unit.Copies.SourceText;
    if (Texts.try_emplace(Source, Text).first->second != Text)
      return Refuse(Source, "its compile commands find different headers");
  }
  for (const auto &[Source, Text] : Texts)
    if (Error Problem = writeIfDifferent(Outputs[Source], Text))
      return Problem;

  SmallString<256> Stamp(Given.OutputFolder), Depfile(Given.OutputFolder);
  sys::path::append(Stamp, "mezzo.stamp");
  sys::path::append(Depfile, "mezzo.stamp.d");
  Copied.Inputs.insert(ownPath());
  if (Error Problem = writeIfDifferent(Depfile, ruleFor(Stamp, Copied.Inputs)))
    return Problem;
  return writeWhole(Stamp, "");
}

} // namespace mezzo
