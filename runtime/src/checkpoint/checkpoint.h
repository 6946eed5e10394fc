// The engine's checkpoints. docs/checkpoints.md has the guarantees and the format.
#pragma once

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <string>

#include "checkpoint/context.h"
#include "mezzo/client_state.h"
#include "mezzo/weight_files.h"
#include "session/session_state.h"

namespace mezzo::detail::checkpoint {

/// Returns the checkpoint's path. An empty `tag` is "global_step<n>", or in the middle of an
/// accumulation "global_step<n>_micro<pending_steps>". `optimizer` may be null.
std::string save_checkpoint(Context& context, const std::string& folder, const std::string& tag,
                            const torch::nn::Module& model,
                            const torch::optim::Optimizer* optimizer,
                            const session::SessionState& session, const ClientState& client_state,
                            const SaveOptions& options = {});

/// Waits for a save in the background. If that failed on any rank, this throws on all.
void finish_save(Context& context);

/// An empty `tag` follows `latest`. `optimizer` may be null. If this throws, nothing has changed.
///
/// `session` comes in as the running one's state, and keeps its `accumulation_steps`. It gets:
/// - the counters, unless `module_only`;
/// - with `optimizer_state`, the loss scale if both sides have one;
/// - if the optimizer's state is loaded, `program_sets_rates` and the pending micro-batches.
///   Otherwise no micro-batch is pending afterwards, even with `module_only`;
/// - with `scheduler_state`, the schedule's position.
LoadedCheckpoint load_checkpoint(Context& context, const std::string& folder,
                                 const std::string& tag, torch::nn::Module& model,
                                 torch::optim::Optimizer* optimizer, session::SessionState& session,
                                 const LoadOptions& options);

/// These two are the public functions of the same names.
void export_weights(Context& context, const torch::nn::Module& model, const std::string& path,
                    const ExportOptions& options = {});
UnmatchedNames load_safetensors(Context& context, const torch::nn::Module& model,
                                const std::string& path, const SafetensorsOptions& options);

bool has_checkpoint(Context& context, const std::string& folder);

}  // namespace mezzo::detail::checkpoint
