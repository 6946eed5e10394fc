// Whether this process trains alone or with others.
#pragma once

#include <c10/core/Device.h>

#include "transport/place.h"

namespace mezzo::detail::env {

/// Throws mezzo::Error if the program wants ranks, and the launcher's variables make no sense.
const transport::Place& place();

/// Whether mezzo keeps several ranks in step. Launchers other than mezzo-run also start programs
/// that are independent, so those must ask: by a config, an engine or a call from ranks.h.
bool is_distributed();
void ask_for_ranks();

/// Whether there are several ranks, and the program has started MPI between them itself.
bool communicates_itself();
/// From now on, a started MPI is mezzo's own.
void note_connection();

/// The ranks that share each tensor, and this one's number among them.
inline int team_size() { return is_distributed() ? place().world_size : 1; }
inline int team_rank() { return is_distributed() ? place().rank : 0; }

/// Whether this is the rank that prints and logs.
inline bool is_main_rank() { return team_rank() == 0; }

c10::Device device_of_rank();

}  // namespace mezzo::detail::env
