#include "rewrites/program/Paths.h"
#include "tool/driver/RealPaths.h"
#include "tool/integration/CopiedProject.h"
#include "tool/integration/Manifest.h"
#include "tool/integration/ObjectTable.h"
#include "tool/integration/Steps.h"
#include "tool/output/Depfile.h"
#include "tool/output/FileWriter.h"
#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace mezzo {
namespace {

class ObjectPlanner {
public:
  ObjectPlanner(const Manifest &Programs, const std::string &ManifestPath,
                std::vector<std::string> Edited)
      : Programs(Programs), Folder(Programs.OutputFolder),
        DatabaseHash(hashOfFile(Programs.databasePath())) {
    Table.Edited = std::move(Edited);
    Table.ManifestPath = ManifestPath;
    StampTexts[ObjectTable::editedStampIn(Folder)] = join(Table.Edited, "\n");
    // The build system expects every one of them.
    for (const BuiltTarget &Target : Programs.Targets) {
      for (const auto &Own : Target.Stamps)
        StampTexts[stampPath(Target, Own.getValue())];
      StampTexts[stampPath(Target, "precompiled")];
      StampTexts[stampPath(Target, "other")];
    }
  }

  Error add(const CopiedUnit &Unit) {
    const std::string Object = objectOf(Unit.Command);
    const BuiltTarget &Target = Programs.Targets[Programs.Owners.at(Object)];
    const UnitCopies &Copies = Unit.Copies;
    PlannedObject Planned{stampOfUnit(Target, Unit),
                          Copies.Source,
                          Copies.Forced,
                          Copies.Originals,
                          "",
                          Target.Archive,
                          Unit.Hashes};
    Planned.Hashes[Programs.databasePath()] = DatabaseHash;
    if (Target.Built == BuiltTarget::Form::Original)
      return Planned.isConverted() ? refuse(Target, Unit, Target.Obstacle)
                                   : Error::success();
    if (Target.Built == BuiltTarget::Form::Both && Planned.isConverted())
      Planned.Replacement = Object + ".mezzo.o";
    // The device link names each object after the path of its source.
    if (!Planned.Replacement.empty() &&
        is_contained(Unit.Command.CommandLine, "-D__CUDACC_RDC__"))
      return refuse(Target, Unit,
                    "a program that is not enabled links it, and separable "
                    "compilation allows only one form of a CUDA source. Enable "
                    "that program too");
    for (const std::string &Header : forcedHeadersOf(Unit.Command.CommandLine))
      if (isCMakePrecompiled(Header))
        record(Table.Precompiled, realPathOf(Header, Unit.Command.Directory),
               {stampPath(Target, "precompiled"),
                "",
                Copies.Forced,
                Copies.Originals,
                "",
                "",
                {}});
    record(Table.Objects, Object, Planned);
    return Error::success();
  }

  /// FindCUDA compiles a source by a custom command, which takes no launcher.
  /// That has run by now, and has listed the headers beside the object.
  Error checkObjectsOfFindCuda() const {
    for (const BuiltTarget &Target : Programs.Targets)
      for (const StringRef Object : Target.Stamps.keys()) {
        const auto List = MemoryBuffer::getFile(Object + ".depend");
        if (!List)
          continue;
        const StringRef Original = Table.firstEditedAmong(
            to_vector_of<std::string>(split((*List)->getBuffer(), '"')));
        if (!Original.empty())
          return createStringError(
              displayPath(Original) + " needs edits, but " + Target.Name +
              " has a CUDA source that includes it and is compiled by "
              "FindCUDA, which mezzo cannot redirect. Use add_library or "
              "add_executable with enable_language(CUDA), in place of the "
              "cuda_ commands");
      }
    return Error::success();
  }

  Error write() const {
    for (const auto &[Path, Text] : StampTexts)
      if (Error Problem = writeIfDifferent(Path, Text))
        return Problem;
    removeOldStamps();
    if (const std::string Common = ObjectTable::commonStampIn(Folder);
        !sys::fs::exists(Common) || mayHaveSwappedStamps())
      if (Error Problem = writeWhole(Common, ""))
        return Problem;
    return Table.writeTo(Folder);
  }

private:
  /// An object learns of another stamp only by being compiled again.
  bool mayHaveSwappedStamps() const {
    const auto Before = expectedToOptional(ObjectTable::readFrom(Folder));
    return !Before || any_of(Table.Objects, [&](const auto &Now) {
      const auto Then = Before->Objects.find(Now.first);
      return Then != Before->Objects.end() &&
             Then->second.Stamp != Now.second.Stamp;
    });
  }

  /// If their sources return, the old objects must not seem up to date.
  void removeOldStamps() const {
    std::error_code Problem;
    sys::fs::recursive_directory_iterator Next(Folder + "/stamps", Problem),
        End;
    for (; !Problem && Next != End; Next.increment(Problem))
      if (!StampTexts.count(Next->path()) &&
          sys::fs::is_regular_file(Next->path()))
        std::ignore = sys::fs::remove(Next->path());
  }

  std::string stampPath(const BuiltTarget &Target, StringRef Name) const {
    return (Folder + "/stamps/" + Target.Name + "/" + Name).str();
  }

  /// A unity build's source is known only by those that it includes.
  std::string stampOfUnit(const BuiltTarget &Target,
                          const CopiedUnit &Unit) const {
    for (const std::string &File : Unit.Files)
      if (const auto Own = Target.Stamps.find(File); Own != Target.Stamps.end())
        return stampPath(Target, Own->getValue());
    return stampPath(Target, "other");
  }

  void record(std::map<std::string, PlannedObject> &Into,
              const std::string &Key, const PlannedObject &Planned) {
    if (!Into.try_emplace(Key, Planned).second)
      return;
    std::string &Text = StampTexts[Planned.Stamp];
    Text += Key + "\n" + Planned.Source + "\n" + Planned.Replacement + "\n";
    for (const auto &[Name, Copy] : Planned.Forced)
      Text += Copy + "\n";
  }

  Error refuse(const BuiltTarget &Target, const CopiedUnit &Unit,
               StringRef Cause) const {
    const auto Edited = find_if(Unit.Files, [&](const std::string &File) {
      return is_contained(Table.Edited, File);
    });
    return createStringError(displayPath(*Edited) + " needs edits, but " +
                             Target.Name +
                             " has to be built without them: " + Cause);
  }

  const Manifest &Programs;
  const std::string &Folder;
  /// Other flags can change a conversion as an edit does.
  const uint64_t DatabaseHash;
  ObjectTable Table;
  std::map<std::string, std::string> StampTexts;
};

} // namespace

Expected<int> runPlanStep(const std::string &ManifestPath) {
  Expected<Manifest> Programs = Manifest::readFrom(ManifestPath);
  if (!Programs)
    return Programs.takeError();
  const Words Sources = Programs->sources();
  if (Sources.empty())
    return createStringError("mezzo_enable was given a target with no C++ "
                             "source, in it or in its libraries");

  const std::string &Folder = Programs->OutputFolder;
  Words Flags{"-j0", "--output-dir=" + Folder};
  append_range(Flags, Sources);
  Expected<CommandLine> Given = parseCommandLine(Flags);
  if (!Given)
    return Given.takeError();
  Configuration Settings(*Given);
  const auto Commands =
      CompileCommands::from(Programs->Commands, *Given, Settings);
  Expected<CopiedProject> Copied =
      convertToCopies(*Given, *Commands, {Sources.begin(), Sources.end()});
  if (!Copied)
    return Copied.takeError();

  ObjectPlanner Planner(*Programs, ManifestPath, Copied->Edited);
  for (const CopiedUnit &Unit : Copied->Units)
    if (Error Problem = Planner.add(Unit))
      return Problem;
  if (Error Problem = Planner.checkObjectsOfFindCuda())
    return Problem;
  if (Error Problem = writeIfDifferent(
          Folder + "/objects.d",
          ruleFor(ObjectTable::pathIn(Folder), Copied->Inputs)))
    return Problem;
  if (Error Problem = Planner.write())
    return Problem;
  return 0;
}

} // namespace mezzo
