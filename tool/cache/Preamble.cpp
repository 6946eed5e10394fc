#include "tool/cache/Preamble.h"

#include "matchers/torch/SourceIndex.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendActions.h"
#include "clang/Lex/Preprocessor.h"
#include "clang/Tooling/Inclusions/StandardLibrary.h"
#include "llvm/Support/Regex.h"

#include <set>

using namespace clang;

namespace mezzo {
namespace {

bool isMezzos(const LibraryInclude &Header) {
  return StringRef(Header.Name).starts_with("mezzo/");
}

bool leavesMeaningAlone(StringRef Pragma) {
  static const llvm::Regex Harmless(
      "^#[ \t]*pragma[ \t]+(once|warning|(end)?region|(GCC|clang) "
      "+diagnostic)");
  return Harmless.match(Pragma);
}

class PreambleWatcher : public PPCallbacks {
public:
  PreambleWatcher(Preprocessor &Directives, SourceIndex &Index,
                  Preamble &Result)
      : Directives(Directives), Index(Index), Result(Result) {}

  void InclusionDirective(SourceLocation Hash, const Token &, StringRef Name,
                          bool, CharSourceRange, OptionalFileEntryRef File,
                          StringRef, StringRef, const Module *, bool,
                          SrcMgr::CharacteristicKind Kind) override {
    HasEnded |= Directives.getDiagnostics().hasErrorOccurred();
    if (!File)
      return;
    const bool IsLibrary = Index.isLibrary(*File, Kind);
    const bool IsTorch =
        IsLibrary && llvm::is_contained(TorchFolders, Name.split('/').first);
    if (!HasEnded && IsLibrary && isOwn(Hash))
      add({Name.str(), File->getUniqueID()}, IsTorch);
    if (!HasEnded && IsTorch) {
      Result = SoFar;
      llvm::append_range(Result.Headers, OfTorch);
    }
    // Later headers add little to this one, and would make sources differ.
    HasEnded |= IsTorch && Name == "torch/torch.h";
    if (IsTorch || HasEnded)
      leaveUnread(*File);
  }

  void MacroDefined(const Token &Name, const MacroDirective *Made) override {
    if (noteSet(Name))
      for (const Token &Part : Made->getMacroInfo()->tokens())
        noteTested(Part);
  }
  void MacroUndefined(const Token &Name, const MacroDefinition &,
                      const MacroDirective *) override {
    noteSet(Name);
  }

  void If(SourceLocation, SourceRange Condition, ConditionValueKind) override {
    noteTested(Condition);
  }
  void Elif(SourceLocation, SourceRange Condition, ConditionValueKind,
            SourceLocation) override {
    noteTested(Condition);
  }
  void Ifdef(SourceLocation, const Token &Name,
             const MacroDefinition &) override {
    noteTested(Name);
  }
  void Ifndef(SourceLocation, const Token &Name,
              const MacroDefinition &) override {
    noteTested(Name);
  }
  using PPCallbacks::Elifdef;
  void Elifdef(SourceLocation, const Token &Name,
               const MacroDefinition &) override {
    noteTested(Name);
  }
  using PPCallbacks::Elifndef;
  void Elifndef(SourceLocation, const Token &Name,
                const MacroDefinition &) override {
    noteTested(Name);
  }

  void PragmaDirective(SourceLocation Start, PragmaIntroducerKind) override {
    HasEnded |= Index.isProject(Start) && !leavesMeaningAlone(lineFrom(Start));
  }

private:
  /// A forced include is written in no file.
  bool isOwn(SourceLocation Location) {
    return Index.isProject(Location) || Index.Sources.getFileID(Location) ==
                                            Directives.getPredefinesFileID();
  }

  /// Standard headers and mezzo's work just as well after LibTorch's. Another
  /// library's may rely on what came before.
  void add(const LibraryInclude &Header, bool IsTorch) {
    if (!Added.insert(Header.File).second)
      return;
    SinceForeign.push_back(Header);
    if (IsTorch) {
      llvm::erase_if(OfTorch, isMezzos);
      if (OfTorch.empty() || !isMezzos(Header))
        OfTorch.push_back(Header);
    } else if (!Header.isStandard()) {
      llvm::append_range(SoFar.Headers, std::exchange(SinceForeign, {}));
      OfTorch.clear();
    }
  }

  void leaveUnread(FileEntryRef File) {
    SourceManager &Sources = Directives.getSourceManager();
    if (!Sources.hasFileInfo(File))
      Sources.overrideFileContents(File, llvm::MemoryBufferRef("", ""));
  }

  bool noteSet(const Token &Name) {
    if (!Index.isProject(Name.getLocation()))
      return false;
    SoFar.SetMacros.push_back(Name.getIdentifierInfo()->getName().str());
    return true;
  }

  void noteTested(const Token &Name) {
    if (Name.is(tok::identifier) && Index.isProject(Name.getLocation()))
      noteTested(Name.getIdentifierInfo()->getName());
  }

  void noteTested(SourceRange Condition) {
    if (!Index.isProject(Condition.getBegin()))
      return;
    const std::string Text = lineFrom(Condition.getBegin()).str();
    Lexer Raw({}, Index.Language, Text.data(), Text.data(),
              Text.data() + Text.size());
    for (Token Next; Raw.LexFromRawLexer(Next), Next.isNot(tok::eof);)
      if (Next.is(tok::raw_identifier))
        noteTested(Next.getRawIdentifier());
  }

  void noteTested(StringRef Name) {
    if (!Directives.isMacroDefined(Name))
      SoFar.MissedMacros.push_back(Name.str());
  }

  /// With the lines that continue it.
  StringRef lineFrom(SourceLocation Start) const {
    const auto [File, Offset] = Index.Sources.getDecomposedExpansionLoc(Start);
    const StringRef Rest = Index.Sources.getBufferData(File).substr(Offset);
    size_t End = Rest.find('\n');
    while (End != StringRef::npos &&
           Rest.take_front(End).rtrim('\r').ends_with("\\"))
      End = Rest.find('\n', End + 1);
    return Rest.take_front(End);
  }

  Preprocessor &Directives;
  SourceIndex &Index;
  Preamble &Result;
  /// Its headers end with the last of another library's.
  Preamble SoFar;
  std::vector<LibraryInclude> SinceForeign, OfTorch;
  std::set<llvm::sys::fs::UniqueID> Added;
  bool HasEnded = false;
};

class PreambleAction : public PreprocessorFrontendAction {
public:
  Preamble Result;

private:
  void ExecuteAction() override {
    Preprocessor &Directives = getCompilerInstance().getPreprocessor();
    SourceIndex Index(Directives.getSourceManager(), Directives.getLangOpts());
    Directives.addPPCallbacks(
        std::make_unique<PreambleWatcher>(Directives, Index, Result));
    Directives.IgnorePragmas();
    Directives.EnterMainSourceFile();
    Token Next;
    do
      Directives.Lex(Next);
    while (Next.isNot(tok::eof) && !Index.isProject(Next.getLocation()));
  }
};

} // namespace

bool LibraryInclude::isStandard() const {
  return tooling::stdlib::Header::named("<" + Name + ">").has_value();
}

Preamble readPreamble(const CompilerInvocation &Invocation, FileSystem Disk) {
  PreambleAction Action;
  // Errors after the last header are of no account, since LibTorch is unread.
  runSilently(Invocation, std::move(Disk), Action);
  return std::move(Action.Result);
}

} // namespace mezzo
