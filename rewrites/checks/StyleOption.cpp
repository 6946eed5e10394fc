#include "rewrites/checks/StyleOption.h"

#include "rewrites/checks/CheckTable.h"

using namespace llvm;
using clang::tidy::ClangTidyOptions;

namespace mezzo {

static StringRef spellingOf(Style Chosen) {
  return Chosen == Style::Casts ? "casts" : "autocast";
}

std::vector<std::string> styleKeys() {
  std::vector<std::string> Keys{"Style", "mezzo.Style"};
  for (const CheckEntry &Entry : checkTable())
    Keys.push_back((Entry.Name + ".Style").str());
  return Keys;
}

Expected<Style> readStyle(const ClangTidyOptions &Options) {
  struct Setting {
    StringRef Key;
    Style Value;
    std::pair<unsigned, size_t> Precedence;
  };
  constexpr size_t FirstKeyOfACheck = 2;
  SmallVector<Setting> Settings;
  const std::vector<std::string> Keys = styleKeys();
  for (const auto &[Index, Key] : enumerate(Keys)) {
    const auto Found = Options.CheckOptions.find(Key);
    if (Found == Options.CheckOptions.end())
      continue;
    const std::string &Text = Found->second.Value;
    const Style Value =
        Text == spellingOf(Style::Casts) ? Style::Casts : Style::Autocast;
    if (Text != spellingOf(Value))
      return createStringError(Twine("invalid configuration value '") + Text +
                               "' for option '" + Key +
                               "'; expected 'autocast' or 'casts'");
    Settings.push_back(
        {Key,
         Value,
         {Found->second.Priority, std::min(Index, FirstKeyOfACheck)}});
  }
  if (Settings.empty())
    return Style::Autocast;

  const Setting &Winner =
      *max_element(Settings, [](const Setting &Left, const Setting &Right) {
        return Left.Precedence < Right.Precedence;
      });
  for (const Setting &Other : Settings)
    if (Other.Precedence == Winner.Precedence && Other.Value != Winner.Value)
      return createStringError("the options '" + Winner.Key + "' and '" +
                               Other.Key +
                               "' differ, but a program has one style");
  return Winner.Value;
}

void storeStyle(Style Chosen, const ClangTidyOptions &Options,
                ClangTidyOptions::OptionMap &Stored) {
  for (const CheckEntry &Entry : checkTable())
    if (Entry.isEnabledBy(Options.Checks.value_or(""))) {
      Stored[(Entry.Name + ".Style").str()] = spellingOf(Chosen);
      return;
    }
}

} // namespace mezzo
