// Checkpoint errors: inner code states the cause, and the entry point adds the action and path.
#pragma once

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "mezzo/error.h"

namespace mezzo::detail::checkpoint {

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw std::runtime_error(c10::str(parts...));
}

/// Runs `work`, and turns whatever it throws into "cannot <action>: <cause>".
template <class Work>
auto attempt(const std::string& action, Work work) {
  try {
    return work();
  } catch (const Error&) {
    throw;
  } catch (const c10::Error& error) {
    throw Error("cannot " + action + ": " + error.what_without_backtrace());
  } catch (const std::exception& error) {
    throw Error("cannot " + action + ": " + error.what());
  }
}

/// An indented line that lists the first few `items`. Empty if there are none.
inline std::string listing(const std::string& title, const std::vector<std::string>& items) {
  constexpr size_t kShown = 8;
  std::string line;
  for (size_t i = 0; i < items.size() && i < kShown; ++i) {
    line += (i == 0 ? "\n  " + title + ": " : ", ") + items[i];
  }
  return items.size() > kShown ? c10::str(line, " and ", items.size() - kShown, " more") : line;
}

}  // namespace mezzo::detail::checkpoint
