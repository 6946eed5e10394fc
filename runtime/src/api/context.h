#pragma once

#include <memory>

#include "env/warnings.h"
#include "session/context.h"

namespace mezzo::detail {

/// The whole of it. See Note [Contexts].
class Context final : public session::Context {
 public:
  using session::Context::Context;

  /// Its config's, or stage 0.
  config::Zero zero_options() { return config() != nullptr ? config()->zero : config::Zero(); }

  /// What a new root needs in order to stay in the same job, since ranks connect only once.
  Parts connection() const;

  env::WarningOnce no_step_warning;
  env::WarningOnce unscaled_crossing_warning;
};

/// The context of converted code. It is never destroyed, since CUDA may be gone at exit.
Context& default_context();

/// That of the engine whose call this thread is in, or else the default.
Context& current_context();

/// Starts the runtime afresh, as a new process would. No other thread may be using it.
void replace_default_context(std::shared_ptr<Context> fresh);

}  // namespace mezzo::detail
