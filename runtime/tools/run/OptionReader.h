// The options that come before a program and its arguments.
#pragma once

#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace mezzo::run {

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class OptionReader {
public:
  explicit OptionReader(std::vector<std::string> Arguments)
      : Words(std::move(Arguments)) {}

  /// Moves to the next option. False at the program, or after "--".
  bool next() {
    if (Next == Words.size() || Words[Next].rfind('-', 0) != 0)
      return false;
    Current = Words[Next++];
    return Current != "--";
  }

  bool isFlag(const std::string &Name) const { return Current == Name; }
  /// Without any "=VALUE".
  std::string name() const { return Current.substr(0, Current.find('=')); }

  std::string takeValue() {
    if (const size_t Equals = Current.find('='); Equals != std::string::npos)
      return Current.substr(Equals + 1);
    if (Next == Words.size() || Words[Next].rfind("--", 0) == 0)
      throw UsageError(Current + " needs a value");
    return Words[Next++];
  }

  [[noreturn]] void refuse() const {
    throw UsageError("unexpected argument '" + Current + "'");
  }

  std::vector<std::string> rest() const {
    return {Words.begin() + static_cast<std::ptrdiff_t>(Next), Words.end()};
  }

private:
  std::vector<std::string> Words;
  size_t Next = 0;
  std::string Current;
};

} // namespace mezzo::run
