#include "tool/integration/CopyText.h"
#include "rewrites/edits/RawLexer.h"

using namespace clang;

namespace mezzo {
namespace {

constexpr StringRef FirstLine = "#line 1 \"";

struct Directive {
  /// From the `#` to the start of the next line.
  unsigned Begin = 0, End = 0;
  /// The tokens after the `#`, as parts of the text.
  SmallVector<StringRef> Tokens;
};

std::vector<Directive> directivesOf(const std::string &Text) {
  Lexer Raw = rawLexerOf(Text);
  std::vector<Directive> All;
  for (Token Next; Raw.LexFromRawLexer(Next), Next.isNot(tok::eof);) {
    if (!Next.isAtStartOfLine() || Next.isNot(tok::hash))
      continue;
    Directive &Found = All.emplace_back();
    Found.Begin = Raw.getCurrentBufferOffset() - Next.getLength();
    Raw.setParsingPreprocessorDirective(true);
    while (Raw.LexFromRawLexer(Next), Next.isNot(tok::eod))
      Found.Tokens.emplace_back(Raw.getBufferLocation() - Next.getLength(),
                                Next.getLength());
    Found.End = Raw.getCurrentBufferOffset();
    if (Found.Tokens.empty())
      All.pop_back();
  }
  return All;
}

class CopyWriter {
public:
  explicit CopyWriter(StringRef Original)
      : Text(Original), Directives(directivesOf(Text)) {}

  std::string write(ArrayRef<Edit> Sorted, Relocator Relocate) {
    const Edit *FirstToAddLines = find_if(
        Sorted, [](const Edit &Each) { return is_contained(Each.Text, '\n'); });
    for (const Directive &Each : Directives) {
      relocateHeaders(Each, Relocate);
      // The compiler counts the added lines of a group that it skips.
      if (FirstToAddLines != Sorted.end() && endsGroup(Each) &&
          FirstToAddLines->Begin <= Each.Begin && Each.End < Text.size())
        Changes.push_back({Each.End, Each.End, lineDirectiveAt(Each.End)});
    }
    for (const Edit &Each : Sorted)
      Changes.push_back(keepingLines(Each));
    llvm::stable_sort(Changes, [](const Edit &Left, const Edit &Right) {
      return Left.Begin < Right.Begin;
    });
    return applyEdits(Text, Changes);
  }

private:
  static bool endsGroup(const Directive &Each) {
    return Each.Tokens[0] == "endif" || Each.Tokens[0].starts_with("el");
  }

  size_t newlinesIn(unsigned Begin, unsigned End) const {
    return StringRef(Text).slice(Begin, End).count('\n');
  }

  /// A generated source may number its lines itself.
  std::string lineDirectiveAt(unsigned Offset) const {
    unsigned Start = 0, Line = 1;
    for (const Directive &Each : Directives) {
      const bool IsNamed = Each.Tokens[0] == "line" && Each.Tokens.size() > 1;
      if (Each.End <= Offset && !Each.Tokens[IsNamed].getAsInteger(10, Line))
        Start = Each.End;
    }
    return "#line " + std::to_string(Line + newlinesIn(Start, Offset)) + "\n";
  }

  Edit keepingLines(const Edit &Change) const {
    Edit Kept{Change.Begin, Change.End, ""};
    for (const char Character : Change.Text) {
      Kept.Text += Character;
      if (Character == '\n')
        Kept.Text += lineDirectiveAt(Change.Begin);
    }
    Kept.Text.append(newlinesIn(Change.Begin, Change.End), '\n');
    return Kept;
  }

  void relocateHeaders(const Directive &Each, Relocator Relocate) {
    const auto Replace = [&](StringRef First, StringRef Last) {
      const unsigned Begin = First.begin() - Text.data();
      const unsigned End = Last.end() - Text.data();
      const std::string Path =
          Relocate(Each.Begin, StringRef(Text).slice(Begin, End));
      if (Path.empty())
        return;
      Edit &Change = Changes.emplace_back(Edit{Begin, End, '"' + Path + '"'});
      for (size_t Left = newlinesIn(Begin, End); Left > 0; --Left)
        Change.Text += "\\\n";
    };
    const ArrayRef<StringRef> Tokens = Each.Tokens;
    if (Tokens[0].starts_with("include") && Tokens.size() > 1)
      Replace(Tokens[1], Tokens.back());
    for (size_t I = 0; I + 2 < Tokens.size(); ++I)
      if (Tokens[I] == "__has_include" && Tokens[I + 2].starts_with("\""))
        Replace(Tokens[I + 2], Tokens[I + 2]);
  }

  const std::string Text;
  const std::vector<Directive> Directives;
  Edits Changes;
};

} // namespace

std::string copyText(StringRef Path, StringRef Text, ArrayRef<Edit> Sorted,
                     Relocator Relocate) {
  std::string Copy = FirstLine.str();
  for (const char Character : Path) {
    if (Character == '\\' || Character == '"')
      Copy += '\\';
    Copy += Character;
  }
  const std::string Body = CopyWriter(Text).write(Sorted, Relocate);
  // A byte order mark is allowed only at the very start.
  StringRef WithoutMark = Body;
  WithoutMark.consume_front("\xEF\xBB\xBF");
  return Copy.append("\"\n").append(WithoutMark);
}

bool isCopyText(StringRef Text) { return Text.starts_with(FirstLine); }

} // namespace mezzo
