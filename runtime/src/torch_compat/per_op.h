#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <type_traits>
#include <unordered_map>

namespace mezzo::detail::compat {

/// Returns `Read(op)`, cached for each op and thread.
template <auto Read>
const auto& remembered(const c10::OperatorHandle& op) {
  using Result = std::invoke_result_t<decltype(Read), const c10::OperatorHandle&>;
  thread_local std::unordered_map<c10::OperatorHandle, Result> known;
  const auto found = known.find(op);
  return found != known.end() ? found->second : known.emplace(op, Read(op)).first->second;
}

}  // namespace mezzo::detail::compat
