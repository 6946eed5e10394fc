#include "rewrites/edits/RuntimeInclude.h"
#include "rewrites/edits/RawLexer.h"

using namespace clang;

namespace mezzo {
namespace {

bool isRuntime(StringRef Header) { return Header.contains("mezzo/mezzo.h"); }

/// What may be added to, at the top level of a file.
struct TopLevel {
  struct Include {
    StringRef Header; ///< With its brackets or quotes.
    unsigned LineStart;
  };
  SmallVector<Include> Includes;
  /// The line of the first thing that is not a comment, a guard or a plain
  /// directive.
  std::optional<unsigned> FirstCode;
};

/// Reads directives with the raw lexer, which knows comments and strings.
class TopLevelReader {
public:
  explicit TopLevelReader(StringRef Source) : Source(Source) {}

  TopLevel read(unsigned Limit) {
    Lexer Raw = rawLexerOf(Source);
    bool InDirective = false;
    Token Next;
    for (Raw.LexFromRawLexer(Next); Next.isNot(tok::eof);
         Raw.LexFromRawLexer(Next)) {
      const unsigned Offset = Raw.getCurrentBufferOffset() - Next.getLength();
      if (Offset > Limit)
        break;
      if (Next.isAtStartOfLine()) {
        InDirective = Next.is(tok::hash);
        if (InDirective)
          readDirective(Offset);
        else
          noteCode(Offset);
      }
      if (!InDirective)
        BraceDepth += Next.is(tok::l_brace) - Next.is(tok::r_brace);
    }
    return std::move(Result);
  }

private:
  /// The line's start, unless a comment or a byte order mark is in between.
  unsigned startFor(unsigned Offset) const {
    const StringRef Before = Source.take_front(Offset).rtrim(" \t");
    return Before.empty() || Before.ends_with("\n") ? Before.size() : Offset;
  }

  void noteCode(unsigned Offset) {
    if (!Result.FirstCode)
      Result.FirstCode = startFor(Offset);
    IsFirstLine = false;
  }

  static StringRef takeWord(StringRef &Text) {
    Text = Text.ltrim();
    const StringRef Word = Text.take_while(
        [](char Character) { return isAsciiIdentifierContinue(Character); });
    Text = Text.drop_front(Word.size());
    return Word;
  }

  static bool opensGuard(StringRef Rest) {
    const StringRef Tested = takeWord(Rest);
    Rest = Rest.substr(Rest.find('\n')).ltrim();
    return Rest.consume_front("#") && takeWord(Rest) == "define" &&
           takeWord(Rest) == Tested &&
           Rest.split('\n').first.split("//").first.trim().size() <= 1;
  }

  bool opensPartForCxx(StringRef Name, StringRef Rest) const {
    if (Name == "ifndef" || AroundPart || IfDepth > 0 || BraceDepth > 0)
      return false;
    Rest = Rest.ltrim();
    Rest.consume_front("defined");
    Rest = Rest.ltrim(" \t(");
    return takeWord(Rest) == "__cplusplus";
  }

  /// C sources may share the file, so a use in this part gets its include here.
  void enterPartForCxx() {
    AroundPart = std::exchange(Result, {});
    llvm::copy_if(AroundPart->Includes, std::back_inserter(Result.Includes),
                  [](const auto &Each) { return isRuntime(Each.Header); });
  }

  void readDirective(unsigned Offset) {
    StringRef Rest = Source.drop_front(Offset + 1);
    const StringRef Name = takeWord(Rest);
    if (Name == "ifndef" && IsFirstLine && opensGuard(Rest)) {
      IsFirstLine = false;
    } else if (Name.starts_with("if")) {
      noteCode(Offset);
      if (opensPartForCxx(Name, Rest))
        enterPartForCxx();
      else
        ++IfDepth;
    } else if (AroundPart && IfDepth == 0 &&
               (Name == "endif" || Name.starts_with("el"))) {
      Result = *std::exchange(AroundPart, std::nullopt);
      IfDepth = Name != "endif";
    } else if (Name == "endif") {
      IfDepth = std::max(0, IfDepth - 1);
    } else if (Name == "include") {
      noteCode(Offset);
      if (IfDepth == 0 && BraceDepth == 0)
        Result.Includes.push_back(
            {Rest.ltrim().take_until(llvm::isSpace), startFor(Offset)});
    }
  }

  StringRef Source;
  TopLevel Result;
  std::optional<TopLevel> AroundPart;
  bool IsFirstLine = true;
  int IfDepth = 0, BraceDepth = 0;
};

} // namespace

std::optional<Edit> includeRuntime(StringRef Source, unsigned FirstUse) {
  const TopLevel Top = TopLevelReader(Source).read(FirstUse);
  const auto Find = [&](auto Matches) {
    const auto *Found = llvm::find_if(
        Top.Includes, [&](const auto &Each) { return Matches(Each.Header); });
    return Found == Top.Includes.end() ? nullptr : Found;
  };
  if (Find(isRuntime))
    return std::nullopt;

  const std::string Newline = newlineOf(Source).str();
  const std::string Line = "#include <mezzo/mezzo.h>" + Newline;
  // Beside LibTorch's, it sees the same macros as they do. Otherwise it goes
  // with the system headers, since a precompiled header has to stay first.
  const auto *Neighbour =
      Find([](StringRef Name) { return Name.substr(1).starts_with("torch/"); });
  if (!Neighbour)
    Neighbour = Find([](StringRef Name) { return Name.starts_with("<"); });
  if (Neighbour)
    return Edit{Neighbour->LineStart, Neighbour->LineStart, Line};
  if (!Top.Includes.empty()) {
    const auto After = static_cast<unsigned>(
        Source.find('\n', Top.Includes.back().LineStart) + 1);
    return Edit{After, After, Line};
  }
  const unsigned Start = Top.FirstCode.value_or(0);
  return Edit{Start, Start, Line + Newline};
}

} // namespace mezzo
