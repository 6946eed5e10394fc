#pragma once

#include "clang/Basic/LangOptions.h"
#include "clang/Lex/Lexer.h"

namespace mezzo {

/// Splits C++ into tokens without preprocessing it. A null must follow `Text`.
inline clang::Lexer rawLexerOf(llvm::StringRef Text) {
  static const clang::LangOptions Language = [] {
    clang::LangOptions Cxx;
    Cxx.CPlusPlus = Cxx.CPlusPlus11 = Cxx.CPlusPlus14 = true;
    Cxx.LineComment = Cxx.RawStringLiterals = true;
    return Cxx;
  }();
  return {clang::SourceLocation(), Language, Text.begin(), Text.begin(),
          Text.end()};
}

} // namespace mezzo
