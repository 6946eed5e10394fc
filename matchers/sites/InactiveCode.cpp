#include "matchers/sites/FunctionScanner.h"

#include "clang/Lex/Lexer.h"

using namespace clang;

namespace mezzo {

static SmallVector<Token> tokensOf(SourceRange Range, SourceIndex &Index) {
  const auto [File, Begin] = Index.Sources.getDecomposedLoc(Range.getBegin());
  const StringRef Text = Index.Sources.getBufferData(File);
  Lexer Raw(Index.Sources.getLocForStartOfFile(File), Index.Language,
            Text.begin(), Text.begin() + Begin, Text.end());
  SmallVector<Token> Tokens;
  for (Token Next; Raw.LexFromRawLexer(Next),
                   Next.isNot(tok::eof) && Next.getLocation() < Range.getEnd();)
    Tokens.push_back(Next);
  return Tokens;
}

static bool isWord(const Token &Word, StringRef Text) {
  return Word.is(tok::raw_identifier) && Word.getRawIdentifier() == Text;
}

/// `#if 0` is a comment, and the rest of a guarded header is a second copy.
static bool isNeverBuilt(ArrayRef<Token> Tokens) {
  if (Tokens.size() < 6)
    return false;
  const bool IsZero =
      isWord(Tokens[1], "if") && Tokens[2].is(tok::numeric_constant) &&
      Tokens[2].getLength() == 1 && *Tokens[2].getLiteralData() == '0' &&
      Tokens[3].isAtStartOfLine();
  const bool IsGuard = isWord(Tokens[1], "ifndef") &&
                       isWord(Tokens[4], "define") &&
                       Tokens[2].is(tok::raw_identifier) &&
                       isWord(Tokens[5], Tokens[2].getRawIdentifier()) &&
                       Tokens.size() > 6 && Tokens[6].isAtStartOfLine();
  return IsZero || IsGuard;
}

/// Whether the tokens from `I` read `.backward(`, `autograd::backward(` or
/// `.step()`.
static bool isTrainingCall(ArrayRef<Token> Tokens, size_t I) {
  const bool IsMember = Tokens[I - 1].isOneOf(tok::period, tok::arrow);
  if (Tokens[I + 1].isNot(tok::l_paren))
    return false;
  if (isWord(Tokens[I], "backward"))
    return IsMember || isWord(Tokens[I - 2], "autograd");
  return IsMember && isWord(Tokens[I], "step") &&
         Tokens[I + 2].is(tok::r_paren);
}

Function scanInactiveCode(ArrayRef<SourceRange> Skipped,
                          const llvm::StringSet<> &Schedulers,
                          SourceIndex &Index) {
  Function Result;
  Result.Id = "inactive code in " + Index.pathOf(Index.Sources.getMainFileID());
  for (const SourceRange Range : Skipped) {
    if (!Index.isProject(Range.getBegin()))
      continue;
    const SmallVector<Token> Tokens = tokensOf(Range, Index);
    if (isNeverBuilt(Tokens))
      continue;
    for (size_t I = 2; I + 2 < Tokens.size(); ++I) {
      if (!isTrainingCall(Tokens, I) ||
          (Tokens[I - 2].is(tok::raw_identifier) &&
           Schedulers.contains(Tokens[I - 2].getRawIdentifier())))
        continue;
      Site &Call = Result.Sites.emplace_back();
      Call.Where = Index.spanOf(Tokens[I].getLocation());
      Call.Kind = isWord(Tokens[I], "step")
                      ? site::Kind(site::HiddenStep{false, /*IsInactive=*/true})
                      : site::InactiveBackward();
      Call.Obstacle = "it is in an inactive '#if' branch";
    }
  }
  return Result;
}

} // namespace mezzo
