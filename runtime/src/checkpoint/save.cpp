#include "audit/path_redirection.h"
#include "checkpoint/client_record.h"
#include "checkpoint/context.h"
#include "checkpoint/files.h"
#include "checkpoint/folder.h"
#include "checkpoint/manifest.h"
#include "checkpoint/named_weights.h"
#include "checkpoint/optimizer_state.h"
#include "checkpoint/random_state.h"
#include "checkpoint/refusal.h"
#include "checkpoint/tensors.h"
#include "distributed/collectives.h"
#include "distributed/request.h"
#include "session/session_state.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::checkpoint {
namespace {

/// A save in the middle of an accumulation must not replace the one from the last update.
std::string default_tag(const session::SessionState& session) {
  std::string tag = "global_step" + std::to_string(session.global_steps);
  if (session.pending_steps > 0) tag += "_micro" + std::to_string(session.pending_steps);
  return tag;
}

}  // namespace

std::string save_checkpoint(Context& context, const std::string& named_folder,
                            const std::string& tag, const torch::nn::Module& model,
                            const torch::optim::Optimizer* optimizer,
                            const session::SessionState& session, const ClientState& client_state) {
  const std::string folder = audit::path_to_write(context, named_folder);
  const std::string name = tag.empty() ? default_tag(session) : tag;
  const std::string path = (Path(folder) / name).string();
  const compat::PlainOps plain;
  Manifest manifest;
  TensorList model_tensors, state_tensors;
  Weights weights = weights_of_model(model);
  const Weights outside = weights_outside(weights, optimizer);
  Weights all_weights = weights;
  all_weights.insert(all_weights.end(), outside.begin(), outside.end());
  manifest.random = store_random_state(context, all_weights, state_tensors);
  const auto write = [&] {
    if (folder.empty()) refuse("its folder has an empty name.");
    check_tag(name);
    manifest.model = store_weights(context, weights, model_tensors);
    manifest.outside_parameters = store_weights(context, outside, state_tensors);
    if (optimizer != nullptr) {
      manifest.optimizer =
          store_optimizer(*optimizer, all_weights, session.pending_gradients, state_tensors);
    }
    manifest.session = session;
    manifest.client = store_client_state(client_state, state_tensors);

    make_folders(folder);
    StagedCheckpoint checkpoint(folder, name);
    checkpoint.write("model", model_tensors, manifest);
    checkpoint.write("state", state_tensors, manifest);
    checkpoint.publish(manifest);
  };
  // Rank 0 reads the shards one tensor at a time, and the others serve them while they wait.
  distributed::wait_for_ranks(context, "saves a checkpoint", distributed::digest(path));
  distributed::succeed_or_fail_together(context, "saves a checkpoint", [&] {
    if (context.job.rank() == 0) attempt("save the checkpoint '" + path + "'", write);
  });
  return path;
}

}  // namespace mezzo::detail::checkpoint
