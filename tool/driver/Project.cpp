#include "tool/driver/Project.h"

#include "rewrites/program/Paths.h"
#include "tool/driver/CudaCommands.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;

namespace mezzo {

Project::Project(const CommandLine &Given, const CompileCommands &Commands,
                 std::set<std::string> Named, std::string ParsesFolder)
    : Given(Given), Commands(Commands), Named(std::move(Named)),
      Pool{Given.Jobs, !Given.Quiet}, Cache(Given.Cache, !Given.Quiet),
      Parses(std::move(ParsesFolder), Commands),
      Engine(new clang::DiagnosticIDs, EngineOptions,
             new clang::IgnoringDiagConsumer),
      Files(clang::FileSystemOptions()),
      // Volatile files are copied, so their text outlasts a write in place.
      Buffers(Engine, Files, /*UserFilesAreVolatile=*/true), Texts(Buffers) {}

Error Project::readNamed() {
  return read(std::vector(Named.begin(), Named.end()), "");
}

Expected<bool> Project::readOthers(OtherFiles Needed) {
  if (Needed == OtherFiles::None)
    return false;
  if (!Others)
    Others.emplace(Commands, Named, Given.Jobs);
  const size_t Before = Facts.size();
  while (Followed < Facts.size()) {
    const auto Related = Others->takeRelatedTo(
        facts().drop_front(std::exchange(Followed, Facts.size())));
    if (Error Problem = read(Related, ", which shares a header"))
      return Problem;
  }
  // Those may be all that was missing.
  if (Needed == OtherFiles::All && Facts.size() == Before)
    if (Error Problem =
            read(Others->takeAll(), ", in case it is part of the program"))
      return Problem;
  return Facts.size() > Before;
}

Error Project::checkCanBeParsed(StringRef Source) const {
  for (const auto &Command : Commands.asWritten(Source)) {
    if (!sys::fs::is_directory(Command.Directory))
      return createStringError("the compile command of " + displayPath(Source) +
                               " runs in " + Command.Directory +
                               ", which does not exist; configure again");
    if (isNvcc(Command.CommandLine.front()))
      return createStringError("only nvcc can say how it compiles " +
                               displayPath(Source) + ", and it did not");
  }
  return Commands.optionsFor(Source).takeError();
}

std::vector<ParsedSource> Project::parse(ArrayRef<std::string> Sources,
                                         StringRef Why) {
  std::vector<ParsedSource> Parsed(Sources.size());
  std::vector<std::string> Changed;
  std::vector<ParsedSource *> Results;
  for (auto [Source, Result] : zip_equal(Sources, Parsed)) {
    if (std::optional<ParsedSource> Earlier = Parses.find(Source)) {
      Result = std::move(*Earlier);
    } else {
      Changed.push_back(Source);
      Results.push_back(&Result);
    }
  }
  Pool.run(Changed, "Processing file", Why, [&](size_t I) {
    *Results[I] = parseSource(Commands, Changed[I], optionsOf(Changed[I]),
                              Given.Global, &Cache);
    Parses.store(Changed[I], *Results[I]);
  });
  return Parsed;
}

Error Project::read(ArrayRef<std::string> Sources, StringRef Why) {
  for (const std::string &Source : Sources)
    if (Error Problem = checkCanBeParsed(Source))
      return Problem;
  std::vector<ParsedSource> Parsed = parse(Sources, Why);
  for (auto [Source, Result] : zip_equal(Sources, Parsed)) {
    if (!Result.Facts.front().Compiles &&
        any_of(Commands.asWritten(Source), isCuda))
      setAside(Source, Result.Diagnostics);
    else if (Named.count(Source))
      append_range(Diagnostics, Result.Diagnostics);
    else if (!Result.Facts.front().Compiles)
      errs() << "mezzo-tidy: " << displayPath(Source)
             << " does not compile, so the headers that it includes stay as "
                "they are\n";
    append_range(Included, Result.Included);
    for (FileFacts &File : Result.Facts)
      if (Error Problem = loadTextsOf(Facts.emplace_back(std::move(File))))
        return Problem;
  }
  return Error::success();
}

/// nvcc takes code that Clang does not, and may be newer than Clang knows. The
/// rest of the program can often be converted without that source.
void Project::setAside(const std::string &Source, TidyDiagnostics Errors) {
  Unreadable.insert(Source);
  errs() << "mezzo-tidy: Clang cannot read " << displayPath(Source)
         << ", so that CUDA source and its headers stay as they are\n";
  sortDiagnostics(Errors);
  for (const clang::tidy::ClangTidyError &Each :
       ArrayRef(Errors).take_front(3)) {
    const auto &Said = Each.Message;
    errs() << "  ";
    if (Texts.fileAt(Said.FilePath).isValid())
      errs() << displayPath(Said.FilePath) << ":"
             << Texts.lineOf({Said.FilePath, Said.FileOffset, Said.FileOffset})
             << ": ";
    errs() << Said.Message << "\n";
  }
}

const FileFacts *Project::firstBrokenSource() const {
  const auto Found = find_if(Facts, [&](const FileFacts &File) {
    return !File.Compiles && !Unreadable.count(File.MainFile);
  });
  return Found == Facts.end() ? nullptr : &*Found;
}

/// Facts are offsets, so they are void if a file was edited meanwhile.
Error Project::loadTextsOf(const FileFacts &File) {
  for (const SourceFile &Source : File.Sources)
    if (Texts.fileAt(Source.Path).isInvalid() ||
        xxh3_64bits(Texts.textOf(Source.Path)) != Source.Hash)
      return createStringError(displayPath(Source.Path) +
                               " changed while mezzo-tidy was running, so no "
                               "file was changed");
  return Error::success();
}

std::optional<Project::Failure>
Project::firstFailureWith(const Contents &Converted, StringRef OnlySource) {
  std::map<std::string, Contents> Seen;
  for (const FileFacts &File : Facts)
    for (const SourceFile &Source : File.Sources)
      if (const auto Changed = Converted.find(Source.Path);
          File.Compiles && Changed != Converted.end() &&
          (OnlySource.empty() || File.MainFile == OnlySource))
        Seen[File.MainFile].insert(*Changed);

  std::vector<std::string> Affected;
  for (const auto &[Source, Replaced] : Seen)
    if (!Parses.compilesWith(Source, Replaced))
      Affected.push_back(Source);
  std::vector<std::string> Errors(Affected.size());
  Pool.run(Affected, "Checking the converted", "", [&](size_t I) {
    Errors[I] = errorsWith(Commands, Affected[I], Seen.at(Affected[I]), &Cache);
  });
  std::optional<Failure> First;
  for (const auto [Source, Text] : zip_equal(Affected, Errors))
    if (Text.empty())
      Parses.noteCompilesWith(Source, Seen.at(Source));
    else if (!First)
      First = {Source, Text};
  return First;
}

Error Project::checkCompilesWith(const Contents &Converted) {
  const std::optional<Failure> Failed = firstFailureWith(Converted);
  if (!Failed)
    return Error::success();
  return createStringError(displayPath(Failed->Source) +
                           " would not compile once converted, so no file "
                           "was changed. --diff shows the edits.\n" +
                           StringRef(Failed->Errors).rtrim());
}

bool Project::obstruct(const Site &Subject, const std::string &Obstacle) {
  if (!Subject.Obstacle.empty())
    return false;
  const bool HasOtherForm = Subject.getIf<site::Wrappable>() &&
                            !Subject.has(&site::Wrappable::AvoidsLambda);
  for (FileFacts &File : Facts)
    for (Function &Defined : File.Functions)
      for (Site &Each : Defined.Sites)
        if (Each.Where == Subject.Where && Each.hasKindOf(Subject)) {
          if (HasOtherForm)
            Each.get<site::Wrappable>().AvoidsLambda = true;
          else
            Each.Obstacle = Obstacle;
        }
  return true;
}

} // namespace mezzo
