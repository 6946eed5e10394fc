#include "config/value.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <utility>

#include "config/wording.h"

namespace mezzo::config {

Value Value::of_kind(Kind kind) {
  Value value;
  value.kind = kind;
  return value;
}

Value Value::of_flag(bool flag) {
  Value value = of_kind(Kind::boolean);
  value.flag = flag;
  return value;
}

Value Value::of_number(double number) {
  Value value = of_kind(Kind::number);
  value.number = number;
  if (std::abs(number) < 0x1p63 && number == std::trunc(number)) {
    value.integer = static_cast<int64_t>(number);
  }
  return value;
}

Value Value::of_integer(int64_t integer) {
  Value value = of_number(static_cast<double>(integer));
  value.integer = integer;
  return value;
}

Value Value::of_text(std::string text) {
  Value value = of_kind(Kind::text);
  value.text = std::move(text);
  return value;
}

const Value* Value::child(std::string_view key) const {
  for (const Value& candidate : children) {
    if (candidate.name == key) return &candidate;
  }
  return nullptr;
}

bool Value::is_auto() const { return kind == Kind::text && lowercase(text) == "auto"; }

bool Value::equals(const Value& other) const {
  return kind == other.kind && flag == other.flag && number == other.number &&
         integer == other.integer && text == other.text &&
         std::equal(children.begin(), children.end(), other.children.begin(), other.children.end(),
                    [](const Value& a, const Value& b) { return a.name == b.name && a.equals(b); });
}

std::string show(double number) {
  const bool is_plain = std::abs(number) >= 1e-4 && std::abs(number) < 1e15;
  std::array<char, 32> digits{};
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::general;
  return {digits.data(),
          std::to_chars(digits.data(), digits.data() + digits.size(), number, format).ptr};
}

std::string show(const Value& value) {
  constexpr size_t most_items = 8;
  switch (value.kind) {
    case Value::Kind::null:
      return "null";
    case Value::Kind::boolean:
      return value.flag ? "true" : "false";
    case Value::Kind::number:
      return value.integer ? std::to_string(*value.integer) : show(value.number);
    case Value::Kind::text:
      return in_quotes(value.text);
    case Value::Kind::object:
      return "a section";
    case Value::Kind::list:
      break;
  }
  std::string items;
  for (size_t i = 0; i < std::min(value.children.size(), most_items); ++i) {
    items += (i == 0 ? "" : ", ") + show(value.children[i]);
  }
  return "[" + items + (value.children.size() > most_items ? ", ...]" : "]");
}

}  // namespace mezzo::config
