// Reads configs from text, under the name ds.json.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "config/config.h"
#include "config/description.h"
#include "mezzo/error.h"

namespace mezzo::config::test {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

inline Config load(const std::string& text, const Context& context = {}) {
  return read_text("ds.json", text, context);
}

template <typename Action>
std::string error_of(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

inline std::string refusal(const std::string& text, const Context& context = {}) {
  return error_of([&] { load(text, context); });
}

/// A config with only that section, "optimizer" or "scheduler".
inline std::string typed(const std::string& section, const std::string& type,
                         const std::string& params = "") {
  return "{\"" + section + R"(": {"type": ")" + type + R"(", "params": {)" + params + "}}}";
}

/// `{"a": {"b": value}}` for the path `a.b`.
inline std::string with_key(const std::string& path, const std::string& value) {
  const size_t dot = path.find('.');
  const std::string inner =
      dot == std::string::npos ? value : with_key(path.substr(dot + 1), value);
  return "{\"" + path.substr(0, dot) + "\": " + inner + "}";
}

inline std::string utf16(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit & 0xFF);
    bytes += static_cast<char>(big_endian ? unit & 0xFF : unit >> 8);
  }
  return bytes;
}

struct Expected {
  std::string text;
  std::string message;
};

}  // namespace mezzo::config::test
