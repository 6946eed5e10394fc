// What a converted program needs in order to resume, beside its model and its optimizer's own
// state. It is saved with the optimizer, under keys that LibTorch ignores.
#pragma once

#include <torch/optim/optimizer.h>
#include <torch/serialize/archive.h>

#include "checkpoint/context.h"

namespace mezzo::detail::checkpoint {

/// Any rank may call it alone.
void write_run_state(Context& context, const torch::optim::Optimizer& optimizer,
                     torch::serialize::OutputArchive& archive);

/// It does nothing for an archive that has none. All ranks call it.
void read_run_state(Context& context, const torch::optim::Optimizer& optimizer,
                    torch::serialize::InputArchive& archive);

}  // namespace mezzo::detail::checkpoint
