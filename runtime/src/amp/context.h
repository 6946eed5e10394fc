#pragma once

#include <memory>

#include "amp/observer.h"
#include "amp/trainer.h"
#include "env/once.h"
#include "zero/context.h"

namespace mezzo::detail::amp {

/// Adds the loss scale, and what else ties backward passes to steps. See Note [Contexts].
class Context : public zero::Context {
 public:
  using zero::Context::Context;

  /// It is made at its first use, since that fixes the settings.
  Trainer& trainer() {
    return *trainer_.get([&] { return std::make_unique<Trainer>(*this); });
  }

  /// Set before there are other threads, by an audit.
  std::unique_ptr<Observer>& observer = shared<std::unique_ptr<Observer>>();

 private:
  env::Once<std::unique_ptr<Trainer>> trainer_;
};

}  // namespace mezzo::detail::amp
