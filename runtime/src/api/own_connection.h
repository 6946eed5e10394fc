#pragma once

#include <string>

#include "api/context.h"
#include "mezzo/error.h"

namespace mezzo::detail {

/// For a call that communicates with the other ranks.
inline void require_own_connection(Context& context, const char* call) {
  context.job.ask_for_ranks();
  if (!context.job.communicates_itself()) return;
  throw Error(std::string(call) +
              " cannot be used in a program that has started MPI itself.\nUse MPI's own call.");
}

}  // namespace mezzo::detail
