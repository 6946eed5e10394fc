// A JSON value, with the line that it was written on.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace mezzo::config {

struct Value {
  enum class Kind { null, boolean, number, text, list, object };

  Kind kind = Kind::null;
  bool flag = false;
  double number = 0;
  std::optional<int64_t> integer;  ///< Set if the number is whole and fits.
  std::string text;
  std::vector<Value> children;
  std::string name;  ///< Its key, in an object.
  int line = 0;      ///< 0 if it comes from the program.

  static Value of_flag(bool flag);
  static Value of_number(double number);
  static Value of_integer(int64_t integer);
  static Value of_text(std::string text);
  static Value of_kind(Kind kind);

  const Value* child(std::string_view key) const;
  bool is_auto() const;
  /// Compares contents and ignores line numbers.
  bool equals(const Value& other) const;
};

/// Writes a value for a message. Long strings and lists are cut short.
std::string show(const Value& value);
std::string show(double number);

}  // namespace mezzo::config
