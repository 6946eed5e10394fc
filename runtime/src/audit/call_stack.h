#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mezzo::detail::audit {

/// Return addresses, the innermost first.
using CallStack = std::vector<void*>;

CallStack current_call_stack();

struct Call {
  std::string binary;
  /// Within the call instruction, as the binary's symbols count.
  uint64_t address;
};

/// Empty for a call from LibTorch, mezzo or a language's runtime.
std::optional<Call> programs_call_at(const void* return_address);

}  // namespace mezzo::detail::audit
