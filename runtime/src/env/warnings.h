#pragma once

#include <atomic>
#include <cstdio>
#include <string_view>

namespace mezzo::detail::env {

inline void print_warning(std::string_view text) {
  std::fprintf(stderr, "mezzo: warning: %.*s\n", static_cast<int>(text.size()), text.data());
}

/// A warning that is printed only once, for a cause that may come back at every step.
class WarningOnce {
 public:
  void print(std::string_view text) {
    if (!was_printed_.exchange(true)) print_warning(text);
  }

 private:
  std::atomic<bool> was_printed_{false};
};

}  // namespace mezzo::detail::env
