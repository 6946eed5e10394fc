#pragma once

#include <array>
#include <charconv>
#include <string>

namespace mezzo::detail::env {

/// The shortest text that reads back as `number`, whatever the locale.
template <class Number>
std::string shortest_digits(Number number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number).ptr};
}

}  // namespace mezzo::detail::env
