#include "tool/output/Depfile.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;

namespace mezzo {

std::vector<std::string> wordsOfRule(StringRef Rule) {
  std::vector<std::string> Words(1);
  for (size_t I = 0; I < Rule.size(); ++I) {
    const StringRef Pair = Rule.substr(I, 2);
    if (Pair == "\\ " || Pair == "\\#" || Pair == "$$")
      Words.back() += Rule[++I];
    else if (!isSpace(Rule[I]) && Pair != "\\\n")
      Words.back() += Rule[I];
    else if (!Words.back().empty())
      Words.emplace_back();
  }
  if (Words.back().empty())
    Words.pop_back();
  return Words;
}

std::string escapedForRule(StringRef Path) {
  std::string Escaped;
  for (const char Character : Path) {
    if (Character == ' ' || Character == '#')
      Escaped += '\\';
    else if (Character == '$')
      Escaped += '$';
    Escaped += Character;
  }
  return Escaped;
}

void replaceInRule(std::string &Rule, StringRef Old, StringRef New) {
  for (size_t At = Rule.find(Old); At != std::string::npos;
       At = Rule.find(Old, At + 1)) {
    const char Next = Rule[At + Old.size()];
    if ((At == 0 || isSpace(Rule[At - 1])) && (isSpace(Next) || Next == ':'))
      Rule.replace(At, Old.size(), New);
  }
}

std::string ruleFor(StringRef Target, const std::set<std::string> &Inputs) {
  std::string Rule = escapedForRule(Target) + ":", EmptyRules;
  for (const std::string &Input : Inputs) {
    Rule += " \\\n  " + escapedForRule(Input);
    EmptyRules += escapedForRule(Input) + ":\n";
  }
  return Rule + "\n" + EmptyRules;
}

} // namespace mezzo
