#pragma once

#include <stdexcept>

namespace mezzo::audit {

/// The audit cannot go on. The text says why, and what to do.
struct AuditError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Interrupted {
  int Signal;
};

} // namespace mezzo::audit
