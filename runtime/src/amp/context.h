#pragma once

#include <memory>

#include "amp/observer.h"
#include "amp/trainer.h"
#include "env/once.h"
#include "zero/context.h"

namespace mezzo::detail::amp {

/// Adds the trainer, which holds the loss scale. See Note [Contexts].
class Context : public zero::Context {
 public:
  using zero::Context::Context;

  /// The trainer is made at its first use, because making it fixes the settings.
  Trainer& trainer() {
    return *trainer_.get([&] { return std::make_unique<Trainer>(*this); });
  }

  /// Null unless an audit set it, which it does before there are other threads.
  std::unique_ptr<Observer>& observer = shared<std::unique_ptr<Observer>>();

 private:
  env::Once<std::unique_ptr<Trainer>> trainer_;
};

}  // namespace mezzo::detail::amp
