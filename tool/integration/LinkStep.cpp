#include "tool/driver/RealPaths.h"
#include "tool/driver/Subprocess.h"
#include "tool/integration/ArchiveMembers.h"
#include "tool/integration/ObjectTable.h"
#include "tool/integration/Steps.h"
#include "tool/output/Depfile.h"
#include "tool/output/FileWriter.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Object/ArchiveWriter.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/Path.h"

#include <deque>

using namespace llvm;

namespace mezzo {
namespace {

/// Finds, or makes, the converted form of each of a linker's inputs.
class ReplacedInputs {
public:
  ReplacedInputs(const ObjectTable &Table, StringRef Folder, StringRef Ranlib)
      : Table(Table), Folder(Folder), Ranlib(Ranlib) {
    for (const auto &[Object, Planned] : Table.Objects)
      if (!Planned.Replacement.empty())
        Replacements[Object] = Planned.Replacement;
  }

  /// The word itself, unless it names an object or an archive with a converted
  /// form.
  Expected<std::string> replacementOf(StringRef Word) {
    if (Word.starts_with("-") || !sys::fs::is_regular_file(Word))
      return Word.str();
    const auto [Known, IsNew] =
        Replacements.try_emplace(realPathOf(Word), Word);
    if (IsNew && Word.ends_with(".a"))
      if (Error Problem = replacementOfArchive(Word).moveInto(Known->second))
        return createFileError(Word, std::move(Problem));
    if (Known->second != Word)
      Originals.try_emplace(Known->second, Word);
    return Known->second;
  }

  /// The build system must not learn of the replacements, some of which are
  /// temporary.
  Error hideFrom(StringRef Depfile) const {
    const auto Text = MemoryBuffer::getFile(Depfile);
    if (!Text)
      return Error::success();
    std::string Rule = (*Text)->getBuffer().str();
    for (const auto &[Replacement, Original] : Originals) {
      // GNU ld escapes nothing.
      replaceInRule(Rule, Replacement, escapedForRule(Original));
      replaceInRule(Rule, escapedForRule(Replacement),
                    escapedForRule(Original));
    }
    return writeWhole(Depfile, Rule);
  }

private:
  Expected<std::string> replacementOfArchive(StringRef Path) {
    const auto Bytes = MemoryBuffer::getFile(Path);
    if (!Bytes)
      return errorCodeToError(Bytes.getError());
    const auto Archive = expectedToOptional(object::Archive::create(**Bytes));
    // It may be a linker script.
    if (!Archive)
      return Path.str();
    std::vector<object::Archive::Child> Children;
    Error Damage = Error::success();
    for (const object::Archive::Child &Child : (*Archive)->children(Damage))
      Children.push_back(Child);
    if (Damage)
      return Damage;

    std::vector<NewArchiveMember> Members;
    ArchiveMembers Known(Table, realPathOf(Path));
    bool HasReplacements = false;
    for (const object::Archive::Child &Child : Children) {
      auto Member =
          NewArchiveMember::getOldMember(Child, /*Deterministic=*/true);
      if (!Member)
        return Member.takeError();
      Expected<std::string> Replacement = Known.replacementOf(
          sys::path::filename(Member->MemberName), *Member->Buf);
      if (!Replacement)
        return Replacement.takeError();
      if (!Replacement->empty()) {
        Member =
            NewArchiveMember::getFile(*Replacement, /*Deterministic=*/true);
        HasReplacements = true;
      }
      if (!Member)
        return Member.takeError();
      Member->MemberName = sys::path::filename(Member->MemberName);
      Members.push_back(std::move(*Member));
    }
    if (Error Problem = Known.checkNoneIsMissing())
      return Problem;
    if (!HasReplacements)
      return Path.str();
    return writeTemporary(sys::path::filename(Path), Members);
  }

  Expected<std::string> writeTemporary(StringRef Name,
                                       ArrayRef<NewArchiveMember> Members) {
    SmallString<256> Path;
    sys::fs::createUniquePath(Folder + "/%%%%%%%%-" + Name, Path,
                              /*MakeAbsolute=*/false);
    Temporaries.emplace_back(Path);
    if (Error Problem = writeArchive(Path, Members, SymtabWritingMode::NoSymtab,
                                     object::Archive::K_GNU,
                                     /*Deterministic=*/true, /*Thin=*/false))
      return Problem;
    // Only the compiler's own tool can list the symbols of its LTO objects.
    Expected<int> ExitCode = runCommand({Ranlib.str(), Path.str().str()});
    if (!ExitCode)
      return ExitCode.takeError();
    if (*ExitCode != 0)
      return createStringError(Ranlib + " failed");
    return Path.str().str();
  }

  const ObjectTable &Table;
  StringRef Folder, Ranlib;
  /// By real path.
  StringMap<std::string> Replacements;
  /// The command's own word for each replacement.
  std::map<std::string, std::string> Originals;
  std::deque<FileRemover> Temporaries;
};

} // namespace

Expected<int> runLinkStep(const std::string &Folder, const std::string &Ranlib,
                          Words Command) {
  Expected<ObjectTable> Table = ObjectTable::readFrom(Folder);
  if (!Table)
    return Table.takeError();
  ReplacedInputs Inputs(*Table, Folder, Ranlib);
  std::string Depfile;
  for (std::string &Word : drop_begin(Command)) {
    Words Parts{Word};
    if (StringRef(Word).starts_with("-Wl,")) {
      Parts.clear();
      for (const StringRef Part : split(Word, ','))
        Parts.push_back(Part.str());
    }
    for (std::string &Part : Parts) {
      if (StringRef Flag = Part; Flag.consume_front("--dependency-file="))
        Depfile = Flag;
      if (Error Problem = Inputs.replacementOf(Part).moveInto(Part))
        return Problem;
    }
    Word = join(Parts, ",");
  }
  Expected<int> ExitCode = runCommand(Command);
  if (ExitCode && *ExitCode == 0 && !Depfile.empty())
    if (Error Problem = Inputs.hideFrom(Depfile))
      return Problem;
  return ExitCode;
}

} // namespace mezzo
