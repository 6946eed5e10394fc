#pragma once

#include <atomic>
#include <memory>

#include "audit/context.h"
#include "env/once.h"
#include "session/converted_session.h"
#include "session/engine_session.h"
#include "session/session.h"

namespace mezzo::detail::session {

/// Adds what a config asks for around each step. See Note [Contexts].
class Context : public audit::Context {
 public:
  using audit::Context::Context;

  /// Null if there is no config.
  Session* session() {
    return session_
        .get([&] {
          has_session_ = config() != nullptr;
          return has_session_ ? std::make_unique<ConvertedSession>(*this) : nullptr;
        })
        .get();
  }

  /// For an engine, before the first use of session().
  EngineSession& start_engine_session() {
    return dynamic_cast<EngineSession&>(
        *session_.get([&] { return std::make_unique<EngineSession>(*this); }));
  }

  /// For the end of a converted program.
  void report_unused_micro_batches() {
    if (has_session_) session()->report_unused_micro_batches();
  }

 private:
  std::atomic<bool> has_session_{false};
  env::Once<std::unique_ptr<Session>> session_;
};

}  // namespace mezzo::detail::session
