#include "tool/cache/PchBuilder.h"

#include "matchers/torch/SourceIndex.h"
#include "clang/Basic/Version.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Lex/HeaderSearchOptions.h"
#include "clang/Lex/Preprocessor.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "clang/Serialization/ASTWriter.h"
#include "llvm/Support/xxhash.h"

using namespace clang;

namespace mezzo {
namespace {

/// Raise it when an entry's layout changes, or what goes into one.
constexpr int Format = 2;
constexpr StringRef MainFile = "/mezzo-tidy-library.h";

class StampingDisk : public llvm::vfs::ProxyFileSystem {
public:
  StampingDisk() : ProxyFileSystem(llvm::vfs::createPhysicalFileSystem()) {}

  llvm::ErrorOr<llvm::vfs::Status> status(const Twine &Path) override {
    stamp(Path);
    return ProxyFileSystem::status(Path);
  }
  llvm::ErrorOr<std::unique_ptr<llvm::vfs::File>>
  openFileForRead(const Twine &Path) override {
    stamp(Path);
    return ProxyFileSystem::openFileForRead(Path);
  }

  llvm::StringSet<> Paths;
  uint64_t Stamp = 0;

private:
  void stamp(const Twine &Path) {
    if (const auto [Entry, IsNew] = Paths.insert(Path.str()); IsNew)
      Stamp += stampOf(Entry->getKey());
  }
};

struct Observations {
  llvm::StringSet<> Includes;
  /// Those that the main file has yet to include.
  ArrayRef<LibraryInclude> Expected;
  /// The source will include these again, which must then do nothing.
  std::vector<FileEntryRef> NeedGuards;
  bool IsAsInSource = true;
};

class IncludeWatcher : public PPCallbacks {
public:
  IncludeWatcher(Preprocessor &Directives, Observations &Seen)
      : Index(Directives.getSourceManager(), Directives.getLangOpts()),
        Seen(Seen) {}

  void InclusionDirective(SourceLocation Hash, const Token &, StringRef Name,
                          bool IsAngled, CharSourceRange,
                          OptionalFileEntryRef File, StringRef Folder,
                          StringRef, const Module *, bool,
                          SrcMgr::CharacteristicKind Kind) override {
    // No folder comes before the includer's own.
    if (IsAngled ||
        Folder != llvm::sys::path::parent_path(Index.Sources.getFilename(Hash)))
      Seen.Includes.insert(Name);
    Seen.IsAsInSource &= File && Index.isLibrary(*File, Kind);
    if (!File || !Index.Sources.isWrittenInMainFile(Hash))
      return;
    const LibraryInclude &Expected = Seen.Expected.consume_front();
    Seen.IsAsInSource &= Expected.File == File->getUniqueID();
    if (!Expected.isStandard())
      Seen.NeedGuards.push_back(*File);
  }

  void HasInclude(SourceLocation, StringRef Name, bool, OptionalFileEntryRef,
                  SrcMgr::CharacteristicKind) override {
    Seen.Includes.insert(Name);
  }

private:
  SourceIndex Index;
  Observations &Seen;
};

class AstWriter : public PCHGenerator {
public:
  AstWriter(CompilerInstance &Compiler, std::shared_ptr<PCHBuffer> Ast)
      : PCHGenerator(Compiler.getPreprocessor(), Compiler.getModuleCache(), "",
                     "", std::move(Ast), {}),
        Index(Compiler.getSourceManager(), Compiler.getLangOpts()) {}

  bool shouldSkipFunctionBody(Decl *Function) override {
    return !Index.needsBodyOf(*Function);
  }

private:
  SourceIndex Index;
};

class PrecompileAction : public ASTFrontendAction {
public:
  const std::shared_ptr<PCHBuffer> Ast = std::make_shared<PCHBuffer>();
  Observations Seen;
  std::string Identifiers, Macros;
  unsigned Counter = 0;

private:
  TranslationUnitKind getTranslationUnitKind() override { return TU_Prefix; }

  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &Compiler,
                                                 StringRef) override {
    Preprocessor &Directives = Compiler.getPreprocessor();
    Directives.addPPCallbacks(
        std::make_unique<IncludeWatcher>(Directives, Seen));
    return std::make_unique<AstWriter>(Compiler, Ast);
  }

  void EndSourceFileAction() override {
    Preprocessor &Directives = getCompilerInstance().getPreprocessor();
    for (const FileEntryRef Header : Seen.NeedGuards)
      Seen.IsAsInSource &=
          Directives.getHeaderSearchInfo().isFileMultipleIncludeGuarded(Header);
    Counter = Directives.getCounterValue();

    std::vector<StringRef> All, Defined;
    for (const auto &[Name, Details] : Directives.getIdentifierTable()) {
      All.push_back(Name);
      if (Details->hadMacroDefinition())
        Defined.push_back(Name);
    }
    Identifiers = NameList::join(All);
    Macros = NameList::join(Defined);
  }
};

using SearchFolder = HeaderSearchOptions::Entry;

bool isSystem(const SearchFolder &Folder) {
  return Folder.Group != frontend::Angled && Folder.Group != frontend::Quoted;
}

/// A header in any other `-I` folder counts as the project's.
bool mayHoldLibrary(const SearchFolder &Folder, ArrayRef<SearchFolder> All) {
  return isSystem(Folder) ||
         llvm::any_of(All,
                      [&](const SearchFolder &Other) {
                        return isSystem(Other) && llvm::sys::fs::equivalent(
                                                      Folder.Path, Other.Path);
                      }) ||
         llvm::any_of(TorchFolders, [&](StringRef Name) {
           return llvm::sys::fs::is_directory(Folder.Path + "/" + Name);
         });
}

/// The rest of them stay, since some define macros.
void forgetOutputs(CodeGenOptions &Options) {
  for (std::string *Path :
       {&Options.MainFileName, &Options.DebugCompilationDir,
        &Options.CoverageCompilationDir, &Options.CoverageDataFile,
        &Options.CoverageNotesFile, &Options.SplitDwarfFile,
        &Options.SplitDwarfOutput, &Options.ObjectFilenameForDebug,
        &Options.DwarfDebugFlags, &Options.RecordCommandLine,
        &Options.StackUsageOutput, &Options.OptRecordFile})
    Path->clear();
}

/// Warnings are off anyway, but `-Wno-` can also allow what is an error.
void forgetDisplay(DiagnosticOptions &Options) {
  llvm::erase_if(Options.Warnings,
                 [](StringRef Name) { return !Name.starts_with("no-"); });
  Options.DiagnosticSerializationFile.clear();
  Options.MessageLength = 0;
  Options.ShowColors = false;
}

/// Guesses whether the headers use this macro, which saves a build to find out.
bool isLikelyTheLibrarys(StringRef Macro) {
  return llvm::any_of(
      ArrayRef<StringRef>{"_", "NDEBUG", "USE_", "C10_", "AT_", "TORCH_",
                          "GLOG_"},
      [&](StringRef Start) { return Macro.starts_with(Start); });
}

} // namespace

PchBuilder::PchBuilder(const CompilerInvocation &OfSource,
                       std::vector<LibraryInclude> Headers,
                       llvm::vfs::FileSystem &Disk)
    : Invocation(OfSource), Headers(std::move(Headers)) {
  FrontendOptions &Frontend = Invocation.getFrontendOpts();
  Frontend.Inputs = {FrontendInputFile(MainFile, Frontend.Inputs[0].getKind())};
  Frontend.OutputFile.clear();
  forgetOutputs(Invocation.getCodeGenOpts());
  Invocation.getDependencyOutputOpts() = {};
  forgetDisplay(Invocation.getDiagnosticOpts());
  Invocation.getPreprocessorOpts().Includes.clear();
  Invocation.getLangOpts().CompilingPCH = true;
  Invocation.getLangOpts().PCHInstantiateTemplates = true;
  AllMacros = Invocation.getPreprocessorOpts().Macros;
  addMacros(isLikelyTheLibrarys);

  auto &Folders = Invocation.getHeaderSearchOpts().UserEntries;
  for (SearchFolder &Folder : Folders)
    if (SmallString<256> Path(Folder.Path); !Disk.makeAbsolute(Path))
      Folder.Path = Path.str();
  const std::vector<SearchFolder> All = std::exchange(Folders, {});
  for (const SearchFolder &Folder : All)
    if (mayHoldLibrary(Folder, All))
      Folders.push_back(Folder);
    else
      ProjectFolders.push_back(Folder.Path);
}

bool PchBuilder::addMacros(llvm::function_ref<bool(StringRef)> Matters) {
  const size_t Before = AddedMacros.size();
  auto &Flags = Invocation.getPreprocessorOpts().Macros;
  Flags.clear();
  ProjectMacros.clear();
  for (const auto &Flag : AllMacros) {
    const StringRef Name = StringRef(Flag.first).take_until([](char Next) {
      return Next == '=' || Next == '(';
    });
    if (Matters(Name))
      AddedMacros.insert(Name);
    (AddedMacros.contains(Name) ? Flags : ProjectMacros).push_back(Flag);
  }
  return AddedMacros.size() > Before;
}

bool PchBuilder::addMacrosFor(const Precompiled &Result) {
  return addMacros(
      [&](StringRef Name) { return Result.Identifiers.contains(Name); });
}

std::string PchBuilder::text() const {
  std::string Text;
  for (const LibraryInclude &Header : Headers)
    Text += "#include <" + Header.Name + ">\n";
  return Text;
}

std::string PchBuilder::key() const {
  std::vector<std::string> Parts = Invocation.getCC1CommandLine();
  Parts.insert(Parts.end(), {std::to_string(Format), MEZZO_VERSION,
                             getClangFullVersion(), text()});
  for (const LibraryInclude &Header : Headers)
    Parts.push_back(std::to_string(Header.File.getFile()));
  const llvm::XXH128_hash_t Hash = llvm::xxh3_128bits(
      llvm::arrayRefFromStringRef(llvm::join(Parts, StringRef("\0", 1))));
  return llvm::utohexstr(Hash.high64, /*LowerCase=*/true, /*Width=*/16) +
         llvm::utohexstr(Hash.low64, /*LowerCase=*/true, /*Width=*/16);
}

std::string PchBuilder::precompile() const {
  CompilerInvocation WithText(Invocation);
  WithText.getPreprocessorOpts().addRemappedFile(
      MainFile, llvm::MemoryBuffer::getMemBufferCopy(text()).release());
  const auto Disk = llvm::makeIntrusiveRefCnt<StampingDisk>();
  PrecompileAction Action;
  Action.Seen.Expected = Headers;
  const bool IsUsable = runSilently(WithText, Disk, Action) &&
                        Action.Ast->IsComplete && Action.Seen.IsAsInSource;

  const std::string Paths = NameList::join(to_vector(Disk->Paths.keys()));
  const std::string Includes =
      NameList::join(to_vector(Action.Seen.Includes.keys()));
  const StringRef Ast(Action.Ast->Data.data(), Action.Ast->Data.size());
  return Precompiled{IsUsable ? Ast : "",
                     NameList(Paths),
                     Disk->Stamp,
                     NameList(Includes),
                     NameList(Action.Identifiers),
                     NameList(Action.Macros),
                     Action.Counter}
      .toBytes();
}

} // namespace mezzo
