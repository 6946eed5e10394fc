#include "rewrites/edits/RuntimeNamespace.h"
#include "rewrites/edits/RawLexer.h"
#include "llvm/ADT/StringSet.h"

using namespace clang;

namespace mezzo {

static std::vector<StringRef> spellingsOfTokens(StringRef Source) {
  Lexer Raw = rawLexerOf(Source);
  std::vector<StringRef> Tokens;
  for (Token Next; Raw.LexFromRawLexer(Next), Next.isNot(tok::eof);)
    Tokens.emplace_back(Raw.getBufferLocation() - Next.getLength(),
                        Next.getLength());
  return Tokens;
}

bool declaresRuntimeName(StringRef Source) {
  if (!Source.contains("mezzo"))
    return false;
  const std::vector<StringRef> Tokens = spellingsOfTokens(Source);
  for (size_t I = 1; I + 1 < Tokens.size(); ++I) {
    if (Tokens[I] != "mezzo")
      continue;
    size_t First = I;
    while (First > 2 && Tokens[First - 1] == "::" &&
           Tokens[First - 2] != "namespace")
      First -= 2;
    if (Tokens[First - 1] == "namespace") {
      if (First < 2 || Tokens[First - 2] != "using")
        return true;
    } else if (Tokens[I - 1] != "::" &&
               !llvm::is_contained({"::", "/", "."}, Tokens[I + 1])) {
      return true;
    }
  }
  return false;
}

static void qualify(Edit &Change, StringRef Source) {
  std::string &Text = Change.Text;
  for (size_t At = Text.rfind("mezzo::"); At != std::string::npos;
       At = At == 0 ? std::string::npos : Text.rfind("mezzo::", At - 1)) {
    if (At == 0)
      // After the colon of a label or a `?:`, three in a row would be misread.
      Text.insert(0, Source.take_front(Change.Begin).ends_with(":") ? " ::"
                                                                    : "::");
    else if (Text[At - 1] != ':' && !isAsciiIdentifierContinue(Text[At - 1]))
      Text.insert(At, "::");
  }
}

void qualifyHiddenRuntime(std::vector<Finding> &Findings,
                          ArrayRef<FileFacts> Files, SourceTexts &Texts) {
  llvm::StringMap<bool> Declares;
  const auto Hides = [&](const SourceFile &Source) {
    const auto [Entry, IsNew] = Declares.try_emplace(Source.Path);
    if (IsNew)
      Entry->second = declaresRuntimeName(Texts.textOf(Source.Path));
    return Entry->second;
  };
  llvm::StringSet<> Affected;
  for (const FileFacts &File : Files)
    if (llvm::any_of(File.Sources, Hides))
      for (const SourceFile &Source : File.Sources)
        Affected.insert(Source.Path);

  for (Finding &Found : Findings)
    if (const std::string &Path = Found.Decided->Subject->Where.File;
        Affected.contains(Path))
      for (Edit &Change : Found.Fix)
        qualify(Change, Texts.textOf(Path));
}

} // namespace mezzo
