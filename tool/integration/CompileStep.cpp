#include "rewrites/program/Paths.h"
#include "tool/driver/CudaCommands.h"
#include "tool/driver/RealPaths.h"
#include "tool/driver/Subprocess.h"
#include "tool/integration/ObjectTable.h"
#include "tool/integration/Steps.h"
#include "tool/output/Depfile.h"
#include "tool/output/FileWriter.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace mezzo {
namespace {

void setValueAfter(StringRef Flag, const std::string &Value, Words &Command) {
  for (size_t I = 1; I < Command.size(); ++I)
    if (Command[I - 1] == Flag)
      Command[I] = Value;
}

/// The converted form of a precompiled header is beside the header's copy,
/// where GCC looks for it. There is none if an unconverted target builds it.
void useConvertedPrecompiled(StringRef Header, StringRef Copy, Words &Command) {
  const auto Flag = find(Command, "-include-pch");
  if (!isCMakePrecompiled(Header) || Command.end() - Flag < 3)
    return;
  if (const std::string Converted = (Copy + ".pch").str();
      sys::fs::exists(Converted))
    Flag[2] = Converted;
  else
    Command.erase(Flag - 1, Flag + 3);
}

Words onCopies(Words Command, const PlannedObject &Planned) {
  for (const auto &[Header, Copy] : Planned.Forced) {
    llvm::replace(Command, Header, Copy);
    llvm::replace(Command, "-include" + Header, "-include" + Copy);
    useConvertedPrecompiled(Header, Copy, Command);
  }
  if (Planned.Source.empty())
    return Command;
  // It need not follow `-c`: nvcc has `-dc` and `-ptx` too.
  std::string Original;
  for (std::string &Word : Command)
    if (sys::fs::equivalent(Word, Planned.Originals.at(Planned.Source)))
      Original = std::exchange(Word, Planned.Source);
  // For what `#line` does not reach, such as the unit's name in debug info.
  // Under nvcc that is the name of a temporary file.
  if (none_of(Command, isNvcc))
    Command.push_back(
        ("-ffile-prefix-map=" + sys::path::parent_path(Planned.Source) + "=" +
         sys::path::parent_path(Original))
            .str());
  return Command;
}

Expected<std::string> readDepfile(const Words &Command) {
  const auto Text = MemoryBuffer::getFile(valueAfter("-MF", Command));
  if (!Text)
    return createStringError(
        "the compiler wrote no list of headers, which mezzo_enable needs; "
        "CMAKE_DEPENDS_USE_COMPILER must not be off");
  return (*Text)->getBuffer().str();
}

/// nvcc also lists the file that a `#line` names, after the copy that has it.
Words filesReadByNvcc(StringRef Rule, const PlannedObject &Planned) {
  Words Read;
  StringSet<> OnlyNamed;
  for (const std::string &Path : wordsOfRule(Rule)) {
    if (const auto Copy = Planned.Originals.find(Path);
        Copy != Planned.Originals.end())
      OnlyNamed.insert(realPathOf(Copy->second));
    else if (!OnlyNamed.contains(realPathOf(Path)))
      Read.push_back(Path);
  }
  return Read;
}

/// The compiler may have taken a way to a header that Clang did not see.
Error checkNoOriginalWasRead(const Words &Read, const ObjectTable &Table) {
  const StringRef Original = Table.firstEditedAmong(Read);
  if (Original.empty())
    return Error::success();
  return createStringError(
      "the compiler read " + Original +
      " itself, and not its converted copy. Include it from the project's "
      "own code, by name, and under no condition that depends on the compiler");
}

/// Make can be told to skip the plan, and a file can be saved while that runs.
Error checkIsCurrent(const PlannedObject &Planned, const ObjectTable &Table) {
  for (const auto &[Path, Hash] : Planned.Hashes) {
    if (hashOfFile(Path) == Hash)
      continue;
    // The file may be older than the plan, which would then never run again.
    if (const auto Text = MemoryBuffer::getFile(Table.ManifestPath))
      if (Error Problem = writeWhole(Table.ManifestPath, (*Text)->getBuffer()))
        return Problem;
    return createStringError(
        displayPath(Path) +
        " has changed since the program was converted; build the whole "
        "target, and not one object or its /fast form");
  }
  return Error::success();
}

/// Copies come and go, so the object depends on their originals and on stamps.
std::string dependingOnPlan(std::string Rule, const PlannedObject &Planned,
                            StringRef Folder) {
  for (const auto &[Copy, Original] : Planned.Originals)
    replaceInRule(Rule, escapedForRule(Copy), escapedForRule(Original));
  const size_t Colon = std::min(Rule.find(": "), Rule.find(":\n"));
  if (Colon != std::string::npos)
    Rule.insert(Colon + 1,
                " " + escapedForRule(Planned.Stamp) + " " +
                    escapedForRule(ObjectTable::commonStampIn(Folder)));
  return Rule;
}

Expected<int> compileConverted(const Words &Command,
                               const PlannedObject &Planned,
                               const ObjectTable &Table) {
  Expected<int> ExitCode = runCommand(onCopies(Command, Planned));
  if (!ExitCode)
    return ExitCode;
  if (*ExitCode != 0) {
    if (!Planned.Source.empty())
      errs() << "mezzo-tidy: the text that was compiled is in "
             << Planned.Source << "\n";
    return ExitCode;
  }
  Expected<std::string> Rule = readDepfile(Command);
  if (!Rule)
    return Rule.takeError();
  const Words Read = any_of(Command, isNvcc) ? filesReadByNvcc(*Rule, Planned)
                                             : wordsOfRule(*Rule);
  if (Error Problem = checkNoOriginalWasRead(Read, Table))
    return Problem;
  return 0;
}

Expected<int> compileBothForms(const Words &Command,
                               const PlannedObject &Planned,
                               const ObjectTable &Table) {
  if (Expected<int> ExitCode = runCommand(Command); !ExitCode || *ExitCode != 0)
    return ExitCode;
  Words ForReplacement = Command;
  setValueAfter("-o", Planned.Replacement, ForReplacement);
  setValueAfter("-MF", Planned.Replacement + ".d", ForReplacement);
  // The first run has shown the warnings.
  ForReplacement.push_back("-w");
  return compileConverted(ForReplacement, Planned, Table);
}

/// Any target may reuse a precompiled header, so the original is always built.
std::optional<PlannedObject> planFor(const Words &Command,
                                     const ObjectTable &Table) {
  const StringRef Output = valueAfter("-o", Command);
  if (const auto Known = Table.Objects.find(realPathOf(Output));
      Known != Table.Objects.end())
    return Known->second;
  for (const std::string &Header : forcedHeadersOf(Command)) {
    const auto Known = Table.Precompiled.find(realPathOf(Header));
    if (Known == Table.Precompiled.end() ||
        !isCMakePrecompiled(valueAfter("-c", Command)))
      continue;
    PlannedObject Planned = Known->second;
    if (const auto Copy = Planned.Forced.find(Header);
        Copy != Planned.Forced.end())
      Planned.Replacement = (Copy->second + sys::path::extension(Output)).str();
    return Planned;
  }
  return std::nullopt;
}

/// Deletes the object unless it is released. Make would take it for a sign of
/// success.
auto discardingObjectOf(const Words &Command) {
  return make_scope_exit(
      [&Command] { std::ignore = sys::fs::remove(valueAfter("-o", Command)); });
}

} // namespace

Expected<int> runCompileStep(const std::string &Folder, const Words &Command) {
  Expected<ObjectTable> Table = ObjectTable::readFrom(Folder);
  if (!Table)
    return Table.takeError();
  const StringRef Source = valueAfter("-c", Command);
  const std::optional<PlannedObject> Planned = planFor(Command, *Table);
  if (!Planned && isCMakePrecompiled(Source))
    return runCommand(Command);
  if (!Planned)
    return createStringError("the conversion in " + Folder +
                             " does not cover " + Source +
                             "; configure and build again");

  auto Discard = discardingObjectOf(Command);
  if (Error Problem = checkIsCurrent(*Planned, *Table))
    return Problem;
  Expected<int> ExitCode = Planned->Replacement.empty()
                               ? compileConverted(Command, *Planned, *Table)
                               : compileBothForms(Command, *Planned, *Table);
  if (!ExitCode || *ExitCode != 0)
    return ExitCode;
  Expected<std::string> Rule = readDepfile(Command);
  if (Error Problem = Rule
                          ? writeWhole(valueAfter("-MF", Command),
                                       dependingOnPlan(*Rule, *Planned, Folder))
                          : Rule.takeError())
    return Problem;
  Discard.release();
  return 0;
}

Expected<int> runGuardStep(const std::string &Folder, const Words &Command) {
  Expected<ObjectTable> Table = ObjectTable::readFrom(Folder);
  if (!Table)
    return Table.takeError();
  auto Discard = discardingObjectOf(Command);
  if (Expected<int> ExitCode = runCommand(Command); !ExitCode || *ExitCode != 0)
    return ExitCode;
  Expected<std::string> Rule = readDepfile(Command);
  if (!Rule)
    return Rule.takeError();
  // The linker may keep this object's form of an inline function for all.
  if (const StringRef Original = Table->firstEditedAmong(wordsOfRule(*Rule));
      !Original.empty())
    return createStringError(
        Original + " needs edits, but " + valueAfter("-o", Command) +
        " is compiled from its original, since only C++ and CUDA sources are "
        "converted. Move the training code to a file that this source does "
        "not include. Or build the target "
        "mezzo-fix, which converts your files in place");
  PlannedObject Planned;
  Planned.Stamp = ObjectTable::editedStampIn(Folder);
  if (Error Problem = writeWhole(valueAfter("-MF", Command),
                                 dependingOnPlan(*Rule, Planned, Folder)))
    return Problem;
  Discard.release();
  return 0;
}

} // namespace mezzo
