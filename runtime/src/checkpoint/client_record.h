// Stores and reads a checkpoint's client state.
#pragma once

#include "checkpoint/manifest.h"
#include "checkpoint/tensors.h"
#include "mezzo/client_state.h"

namespace mezzo::detail::checkpoint {

Record store_client_state(const ClientState& state, TensorList& list);
ClientState read_client_state(const Record& record, TensorReader& reader);

}  // namespace mezzo::detail::checkpoint
