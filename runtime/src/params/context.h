#pragma once

#include "distributed/context.h"
#include "params/buffer_journal.h"
#include "params/masters.h"
#include "params/model_registry.h"

namespace mezzo::detail::params {

/// Adds what is known of parameters and buffers. See Note [Contexts].
class Context : public distributed::Context {
 public:
  using distributed::Context::Context;

  ModelRegistry& models = shared<ModelRegistry>();
  Masters& masters = shared<Masters>();
  BufferJournal& buffer_journal = shared<BufferJournal>();
};

}  // namespace mezzo::detail::params
