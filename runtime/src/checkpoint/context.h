#pragma once

#include "checkpoint/background.h"
#include "data/context.h"
#include "env/warnings.h"

namespace mezzo::detail::checkpoint {

/// Adds the save that is under way. See Note [Contexts].
class Context : public data::Context {
 public:
  using data::Context::Context;

  BackgroundSave& background_save = shared<BackgroundSave>();
  env::WarningOnce lost_micro_batches_warning;
};

}  // namespace mezzo::detail::checkpoint
