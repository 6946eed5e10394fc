#include "tool/integration/UnitCopier.h"

#include "tool/driver/CompilerFlags.h"
#include "tool/driver/RealPaths.h"
#include "tool/integration/CopyText.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;

namespace mezzo {
namespace {

/// One of the project's files, as a compile command reads it.
struct UnitFile {
  std::string Path, Location;
  /// What its directives find, by their offsets. One can find several files if
  /// it names a macro.
  std::map<unsigned, SmallSetVector<UnitFile *, 1>> Found;
  SmallSetVector<UnitFile *, 4> Includers;
  /// Empty unless it is copied.
  std::string Digest, Copy;
};

class UnitCopier {
public:
  UnitCopier(const EditsByFile &Changes, SourceTexts &Texts)
      : Changes(Changes), Texts(Texts) {}

  void addFiles(const clang::tooling::CompileCommand &Command,
                const FileFacts &Facts, const Inclusions &Included) {
    for (const SourceFile &Each : Facts.Sources)
      Files[Each.Path].Path = Each.Path;
    Main = &Files[Facts.MainFile];
    Main->Location = inRealFolder(Command.Filename, Command.Directory);
    MainName = Command.Filename;
    for (const Inclusion &Each : Included) {
      const auto Target = Files.find(Each.Target);
      if (Target == Files.end())
        continue;
      if (Target->second.Location.empty())
        Target->second.Location = Each.Location;
      if (Each.Includer.empty())
        Forced[Each.Name] = &Target->second;
      else if (const auto Includer = Files.find(Each.Includer);
               Includer != Files.end())
        link(Includer->second, Each.Offset, Target->second);
    }
    for (const std::string &Header : forcedHeadersOf(Command.CommandLine))
      if (isCMakePrecompiled(Header))
        addPrecompiled(Header, inRealFolder(Header, Command.Directory));
  }

  UnitCopies copyInto(StringRef Folder) {
    SetVector<UnitFile *> Copied;
    for (auto &[Path, File] : Files)
      if (Changes.count(Path) && !File.Location.empty())
        Copied.insert(&File);
    for (size_t I = 0; I < Copied.size(); ++I)
      Copied.insert_range(Copied[I]->Includers);

    // No file has a copy's path yet, so these do not depend on each other.
    for (UnitFile *File : Copied)
      File->Digest = utohexstr(xxh3_64bits(textOf(*File)));
    for (UnitFile *File : Copied)
      File->Copy = (Folder + "/" + digestFrom(*File) + "/" +
                    sys::path::filename(File->Location))
                       .str();

    UnitCopies Result;
    Result.Source = Main->Copy;
    Result.SourceText = textOf(*Main);
    for (const auto &[Name, File] : Forced)
      if (!File->Copy.empty())
        Result.Forced[Name] = File->Copy;
    for (const UnitFile *File : Copied) {
      Result.Texts[File->Copy] = textOf(*File);
      Result.Originals[File->Copy] = File->Location;
    }
    return Result;
  }

private:
  static void link(UnitFile &Includer, unsigned Offset, UnitFile &Target) {
    Includer.Found[Offset].insert(&Target);
    Target.Includers.insert(&Includer);
  }

  /// The parse was given the headers in it, in place of the file itself.
  void addPrecompiled(const std::string &Name, const std::string &Location) {
    if (Texts.fileAt(Location).isInvalid())
      return;
    UnitFile &Wrapper = Files[Location];
    Wrapper.Path = Wrapper.Location = Location;
    copyText(Location, Texts.textOf(Location), {},
             [&](unsigned Offset, StringRef Header) {
               if (const auto Own = Forced.find(Header.trim("<>\"").str());
                   Own != Forced.end()) {
                 link(Wrapper, Offset, *Own->second);
                 Forced.erase(Own);
               }
               return std::string();
             });
    Forced[Name] = &Wrapper;
  }

  static std::string digestFrom(const UnitFile &Start) {
    SetVector<const UnitFile *> Reached;
    Reached.insert(&Start);
    std::string Digests;
    for (size_t I = 0; I < Reached.size(); ++I) {
      Digests += Reached[I]->Digest;
      for (const auto &Targets : make_second_range(Reached[I]->Found))
        for (const UnitFile *Target : Targets)
          if (!Target->Digest.empty())
            Reached.insert(Target);
    }
    return utohexstr(xxh3_64bits(Digests), /*LowerCase=*/true);
  }

  std::string relocate(const UnitFile &File, unsigned Offset,
                       StringRef Name) const {
    if (const auto Found = File.Found.find(Offset);
        Found != File.Found.end() && Found->second.size() == 1) {
      const UnitFile &Target = *Found->second.front();
      if (!Target.Copy.empty())
        return Target.Copy;
      if (!Name.starts_with("\"") && !Name.starts_with("<"))
        return Target.Location;
    }
    // The search path still works, which `#include_next` needs. Only the file's
    // neighbours are out of reach, also in the branches that Clang skipped.
    if (!Name.consume_front("\"") || !Name.consume_back("\""))
      return "";
    const std::string Beside =
        inRealFolder(Name, sys::path::parent_path(File.Location));
    return sys::fs::is_regular_file(Beside) ? Beside : "";
  }

  std::string textOf(const UnitFile &File) const {
    const auto Own = Changes.find(File.Path);
    return copyText(&File == Main ? MainName : File.Location,
                    Texts.textOf(File.Path),
                    Own == Changes.end() ? Edits() : Own->second,
                    [&](unsigned Offset, StringRef Name) {
                      return relocate(File, Offset, Name);
                    });
  }

  const EditsByFile &Changes;
  SourceTexts &Texts;
  /// By real path.
  std::map<std::string, UnitFile> Files;
  std::map<std::string, UnitFile *> Forced;
  UnitFile *Main = nullptr;
  /// As the command spells it, which `__FILE__` shows.
  std::string MainName;
};

} // namespace

UnitCopies copiesFor(const clang::tooling::CompileCommand &Command,
                     const FileFacts &Facts, const Inclusions &Included,
                     const EditsByFile &Changes, SourceTexts &Texts,
                     StringRef Folder) {
  UnitCopier Copier(Changes, Texts);
  Copier.addFiles(Command, Facts, Included);
  return Copier.copyInto(Folder);
}

} // namespace mezzo
