#pragma once

#include "checkpoint/background.h"
#include "data/context.h"

namespace mezzo::detail::checkpoint {

/// Adds the save that is under way. See Note [Contexts].
class Context : public data::Context {
 public:
  using data::Context::Context;

  BackgroundSave& background_save = shared<BackgroundSave>();
};

}  // namespace mezzo::detail::checkpoint
