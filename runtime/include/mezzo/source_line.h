#pragma once

namespace mezzo::detail {

/// Where the program opens a region, for mezzo-audit to name.
struct SourceLine {
  /// As a default argument, it gives the caller's line.
  static constexpr SourceLine here(const char* file = __builtin_FILE(),
                                   int line = __builtin_LINE()) {
    return {file, line};
  }

  const char* file = nullptr;
  int line = 0;
};

}  // namespace mezzo::detail
