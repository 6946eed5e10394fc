#pragma once

#include <memory>

#include "audit/context.h"
#include "env/once.h"
#include "session/owners.h"
#include "session/session.h"

namespace mezzo::detail::session {

/// Adds what a config asks for around each step. See Note [Contexts].
class Context : public audit::Context {
 public:
  using audit::Context::Context;

  /// Null if there is no config.
  const std::shared_ptr<Session>& session() {
    return session_.get([&] {
      const auto caller =
          &root() == this ? Session::Caller::converted_program : Session::Caller::engine;
      return config() != nullptr ? std::make_shared<Session>(*this, caller) : nullptr;
    });
  }

  Owners& owners = shared<Owners>();

 private:
  env::Once<std::shared_ptr<Session>> session_;
};

}  // namespace mezzo::detail::session
