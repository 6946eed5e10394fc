// What mezzo-run and mezzo-audit share: options, and then a program to run.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <string>
#include <vector>

namespace mezzo::run {

/// Accepts decimal numbers only. CLI::Range would read "010" as octal.
inline CLI::Validator wholeNumberFrom(int Least) {
  const auto Check = [Least](std::string &Text) -> std::string {
    int Number = 0;
    const char *End = Text.data() + Text.size();
    if (std::from_chars(Text.data(), End, Number).ptr != End || Number < Least)
      return "needs a whole number of at least " + std::to_string(Least) +
             ", not '" + Text + "'";
    Text = std::to_string(Number);
    return "";
  };
  return {Check, ""};
}

/// Refuses `--html -- ./train`, where CLI11 would take "--" for the file.
inline std::string checkFileName(const std::string &Name) {
  return Name.empty() || Name.rfind("--", 0) == 0 ? "needs a file's name" : "";
}

/// Parses options up to the program's name or "--", and returns the program
/// with its arguments. Throws CLI::ParseError.
inline std::vector<std::string>
parseUpToProgram(CLI::App &Parser, const std::vector<std::string> &Words) {
  // CLI11 takes its words from the back.
  Parser.prefix_command()->parse(std::vector(Words.rbegin(), Words.rend()));
  std::vector<std::string> Command = Parser.remaining();
  // After `--html=$UNSET`, CLI11 has taken the next word for the value.
  for (size_t I = 0; I + Command.size() < Words.size(); ++I)
    if (Words[I].rfind("--", 0) == 0 &&
        Words[I].find('=') == Words[I].size() - 1)
      throw CLI::ValidationError(Words[I], "needs a value");
  if (Command.empty() || Command[0].rfind('-', 0) != 0)
    return Command;
  if (Command[0] != "--")
    throw CLI::ValidationError("unexpected argument '" + Command[0] + "'");
  return {Command.begin() + 1, Command.end()};
}

} // namespace mezzo::run
