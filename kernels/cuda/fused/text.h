// Builds indented source text.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

namespace mezzo::kernels::fused::gpu {

struct Piece {
  Piece(int number) : text(std::to_string(number)) {}
  Piece(const char* words) : text(words) {}
  Piece(std::string words) : text(std::move(words)) {}

  std::string text;
};

using Pieces = std::initializer_list<Piece>;

/// Puts the pieces in place of the pattern's `$` signs.
inline std::string fill(std::string_view pattern, Pieces pieces) {
  std::string result;
  const Piece* next = pieces.begin();
  for (const char letter : pattern) {
    if (letter == '$') {
      result += next++->text;
    } else {
      result += letter;
    }
  }
  return result;
}

class Text {
 public:
  void line(std::string_view pattern, Pieces pieces = {}) {
    text_.append(2 * depth_, ' ').append(fill(pattern, pieces)).append("\n");
  }

  void open(std::string_view pattern, Pieces pieces = {}) {
    line(std::string(pattern) + (pattern.empty() ? "{" : " {"), pieces);
    ++depth_;
  }

  /// Arrays stay in registers only if every loop over them is unrolled.
  void open_unrolled(const char* counter, int count) {
    line("#pragma unroll");
    open("for (int $ = 0; $ < $; ++$)", {counter, counter, count, counter});
  }

  void close(int count = 1) {
    for (; count > 0; --count) {
      --depth_;
      line("}");
    }
  }

  const std::string& str() const { return text_; }

 private:
  std::string text_;
  size_t depth_ = 0;
};

}  // namespace mezzo::kernels::fused::gpu
