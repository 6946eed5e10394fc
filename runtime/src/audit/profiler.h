// Records where the time and the memory of each step go.
//
// LibTorch reports each op and autograd node. An op that the program calls itself is an *owner*,
// known by its call stack and its layer. It pays for the ops inside it, for the nodes that it
// makes, and for the work that it defers (env/profiler.h).
#pragma once

#include <c10/core/Device.h>

#include <cstdint>

#include "audit/record.h"

namespace mezzo::detail::audit {

class Context;

/// Call it before there are other threads.
void start_profiling(Context& root);

/// While one lives, this thread's ops and time are left out of the profile, if there is one.
class Unprofiled {
 public:
  Unprofiled();
  Unprofiled(const Unprofiled&) = delete;
  Unprofiled& operator=(const Unprofiled&) = delete;
  ~Unprofiled();

 private:
  bool is_outermost_ = false;
};

/// Returns the profile of the step that ends here, and starts that of the next. The first call
/// returns an empty one. Call it while an Unprofiled lives.
audit_record::Profile turn_profile(c10::Device device);

}  // namespace mezzo::detail::audit
