#pragma once

#include <memory>

#include "api/written_files.h"
#include "checkpoint/context.h"
#include "env/warnings.h"

namespace mezzo::detail {

/// The complete context, with the members of every layer. See Note [Contexts].
class Context final : public checkpoint::Context {
 public:
  using checkpoint::Context::Context;

  /// The config's ZeRO options, or stage 0 if there is no config.
  config::Zero zero_options() { return config() != nullptr ? config()->zero : config::Zero(); }

  /// The shared parts that a new root needs to stay in the same job, since ranks connect only once.
  Parts connection() const;

  WrittenFiles& written_files = shared<WrittenFiles>();
  env::WarningOnce no_step_warning;
  env::WarningOnce unscaled_crossing_warning;
};

/// The context of converted code. It is never destroyed, since CUDA may be gone at exit.
Context& default_context();

/// The context of the engine whose call this thread is in, or else the default.
Context& current_context();

/// Starts the runtime afresh, as a new process would. No other thread may be using it.
void replace_default_context(std::shared_ptr<Context> fresh);

}  // namespace mezzo::detail
