#include "config/key.h"

#include <charconv>
#include <cmath>
#include <utility>

namespace mezzo::config {
namespace {

bool is_within(double number, const Range& range) {
  if (!std::isfinite(number)) return number > 0 && range.takes_infinity;
  return (range.excludes_min ? number > range.min : number >= range.min) &&
         (range.excludes_max ? number < range.max : number <= range.max);
}

std::string range_in_words(const Range& range) {
  std::string words;
  if (std::isfinite(range.min)) {
    words += (range.excludes_min ? " above " : " of at least ") + show(range.min);
  }
  if (std::isfinite(range.max)) {
    words += (range.excludes_max ? " and below " : " and at most ") + show(range.max);
  }
  return words;
}

std::optional<Value> number_within(const Value& value, const Range& range) {
  std::optional<Value> number = as_number(value);
  return number && is_within(number->number, range) ? number : std::nullopt;
}

std::optional<Value> list_within(const Value& value, const Range& range) {
  if (value.kind != Value::Kind::list || value.children.empty()) return std::nullopt;
  Value list = Value::of_kind(Value::Kind::list);
  for (const Value& item : value.children) {
    std::optional<Value> number = number_within(item, range);
    if (!number) return std::nullopt;
    list.children.push_back(std::move(*number));
  }
  return list;
}

std::optional<Value> as_dtype(const Value& value) {
  std::string name = lowercase(value.text);
  if (name.rfind("torch.", 0) == 0) name.erase(0, name.find('.') + 1);
  if (name == "fp16" || name == "float16" || name == "half") return Value::of_text("fp16");
  if (name == "bf16" || name == "bfloat16") return Value::of_text("bf16");
  if (name == "fp32" || name == "float32" || name == "float") return Value::of_text("fp32");
  return std::nullopt;
}

std::optional<Value> as_choice(const Value& value, const Names& choices) {
  std::string choice = spelled_as_in(choices, value.text);
  if (choice.empty()) return std::nullopt;
  return Value::of_text(std::move(choice));
}

std::string expected_choice(const Value& value, const Names& listed, const Names& spellings) {
  std::string text = either(listed) + ", not " + show(value);
  if (value.kind == Value::Kind::text) text += "; " + suggestion(value.text, spellings);
  return text;
}

std::string expectation(const Value& value, const Key& key) {
  const std::string limits = range_in_words(key.range);
  const std::string found = ", not " + show(value);
  switch (key.type) {
    case Type::flag: {
      const auto meant = likely_meant(value.text, {"true", "false", "auto"});
      return "true or false" + found + (meant ? "; did you mean " + *meant + "?" : "");
    }
    case Type::integer:
      return "a whole number" + limits + found;
    case Type::number:
      return "a number" + limits + found;
    case Type::per_group:
      return "a number" + limits + ", or a list with one for each parameter group" + found;
    case Type::pair:
      return "a list of two numbers" + limits + found;
    case Type::text:
      return "a string" + found;
    case Type::texts:
      return "a list of strings" + found;
    case Type::choice:
      return expected_choice(value, key.choices, key.choices);
    case Type::dtype:
      return expected_choice(value, {"fp16", "bf16", "fp32"},
                             {"fp16", "bf16", "fp32", "float16", "bfloat16", "float32"});
    default:
      return "a section in braces" + found;
  }
}

}  // namespace

Key::Key(std::string dotted_path, Type value_type, Range value_range)
    : path(std::move(dotted_path)), type(value_type), range(value_range) {}

Key& Key::one_of(Names names) {
  choices = std::move(names);
  return *this;
}

Key& Key::also_named(std::string other_name) {
  other_names.push_back(std::move(other_name));
  return *this;
}

Key& Key::warned_if(Test test, std::string why) {
  is_unsupported = test;
  reason = std::move(why);
  return *this;
}

Key& Key::refused_if(Test test, std::string why) {
  is_refused = true;
  return warned_if(test, std::move(why));
}

std::string Key::section() const {
  const size_t dot = path.rfind('.');
  return dot == std::string::npos ? "" : path.substr(0, dot);
}

std::string Key::name() const { return path.substr(path.rfind('.') + 1); }

std::optional<bool> as_flag(const Value& value) {
  if (value.kind == Value::Kind::boolean) return value.flag;
  const std::string word = value.integer ? std::to_string(*value.integer) : lowercase(value.text);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<Value> as_number(const Value& value) {
  if (value.kind == Value::Kind::number) return value;
  const size_t start = value.text.find_first_not_of(" +");
  if (start == std::string::npos) return std::nullopt;
  const char* first = value.text.data() + start;
  const char* last = value.text.data() + value.text.find_last_not_of(' ') + 1;
  const auto reads_as = [&](auto& number) {
    const std::from_chars_result result = std::from_chars(first, last, number);
    return result.ec == std::errc{} && result.ptr == last;
  };
  if (int64_t integer = 0; reads_as(integer)) return Value::of_integer(integer);
  if (double number = 0; reads_as(number)) return Value::of_number(number);
  return std::nullopt;
}

std::optional<Value> coerce(const Value& value, const Key& key) {
  const auto unchanged_if = [&](bool fits) { return fits ? std::optional(value) : std::nullopt; };
  switch (key.type) {
    case Type::section:
    case Type::unchecked_section:
      return unchanged_if(value.kind == Value::Kind::object);
    case Type::anything:
      return value;
    case Type::flag:
      if (const auto flag = as_flag(value)) return Value::of_flag(*flag);
      return std::nullopt;
    case Type::integer: {
      std::optional<Value> number = number_within(value, key.range);
      return number && (number->integer || std::isinf(number->number)) ? number : std::nullopt;
    }
    case Type::number:
      return number_within(value, key.range);
    case Type::per_group:
      return value.kind == Value::Kind::list ? list_within(value, key.range)
                                             : number_within(value, key.range);
    case Type::pair:
      return value.children.size() == 2 ? list_within(value, key.range) : std::nullopt;
    case Type::text:
      return unchanged_if(value.kind == Value::Kind::text);
    case Type::texts:
      for (const Value& item : value.children) {
        if (item.kind != Value::Kind::text) return std::nullopt;
      }
      return unchanged_if(value.kind == Value::Kind::list);
    case Type::choice:
      return as_choice(value, key.choices);
    case Type::dtype:
      return as_dtype(value);
  }
  return std::nullopt;
}

std::string mismatch(const Value& value, const Key& key) {
  return "expected " + expectation(value, key);
}

}  // namespace mezzo::config
