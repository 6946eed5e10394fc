#include <optional>
#include <utility>

#include "store/client_record.h"
#include "store/folder.h"
#include "store/optimizer_state.h"
#include "store/random_state.h"
#include "store/refusal.h"
#include "store/store.h"
#include "weights/plain_ops.h"

namespace mezzo::detail {
namespace store {
namespace {

/// `pending_gradients` is null if the optimizer's state is not being loaded.
SessionState resumed_session(SessionState session, const SessionState& saved,
                             const std::vector<at::Tensor>* pending_gradients,
                             const LoadOptions& options) {
  // Whatever was pending belongs to the weights that are being replaced.
  session.pending_steps = 0;
  session.pending_gradients.clear();
  if (options.module_only) return session;
  session.global_steps = saved.global_steps;
  session.skipped_steps = saved.skipped_steps;
  session.global_samples = saved.global_samples;
  if (options.scheduler_state) session.scheduled_updates = saved.scheduled_updates;
  if (options.optimizer_state && session.loss_scale && saved.loss_scale) {
    session.loss_scale = saved.loss_scale;
  }
  if (pending_gradients == nullptr) return session;
  session.program_sets_rates = saved.program_sets_rates;
  if (saved.pending_steps > 0 && saved.accumulation_steps != session.accumulation_steps) {
    refuse("it was saved after ", saved.pending_steps, " of ", saved.accumulation_steps,
           " micro-batches, and this run accumulates ", session.accumulation_steps,
           ".\nSet gradient_accumulation_steps to ", saved.accumulation_steps,
           ", or load a checkpoint that was saved right after an update.");
  }
  session.pending_steps = saved.pending_steps;
  session.pending_gradients = *pending_gradients;
  return session;
}

ClientState load_folder(const Path& checkpoint, torch::nn::Module& model,
                        torch::optim::Optimizer* optimizer, SessionState& session,
                        const LoadOptions& options) {
  const PlainOps plain;
  const Manifest manifest = read_manifest(checkpoint);
  TensorReader reader(checkpoint, manifest);
  const bool loads_optimizer =
      optimizer != nullptr && options.optimizer_state && !options.module_only;
  if (loads_optimizer && !manifest.optimizer) {
    refuse("it was saved with no optimizer.\nSet LoadOptions::optimizer_state to false.");
  }

  Weights weights = weights_of_model(model);
  const Weights outside = weights_outside(weights, optimizer);
  WeightUpdate new_weights;
  new_weights.prepare(weights, manifest.model, reader, options.strict);
  weights.insert(weights.end(), outside.begin(), outside.end());
  std::optional<OptimizerUpdate> new_optimizer;
  if (loads_optimizer) {
    new_optimizer.emplace(*optimizer, weights, *manifest.optimizer, reader, options.strict);
  }
  if (!options.module_only) {
    // The optimizer has already been asked whether these are the right ones.
    new_weights.prepare(outside, manifest.outside_parameters, reader, /*strict=*/false);
  }
  // Loading a teacher, or weights to fine-tune, must not rewind the process's generators.
  std::optional<RandomUpdate> new_random;
  if (loads_optimizer && options.random_state) new_random.emplace(weights, manifest.random, reader);
  SessionState new_session =
      resumed_session(session, manifest.session,
                      new_optimizer ? &new_optimizer->pending_gradients() : nullptr, options);
  ClientState client_state = read_client_state(manifest.client, reader);
  reader.verify_unread();

  // Nothing has changed so far, and only the first of these can still refuse.
  if (new_optimizer) new_optimizer->apply();
  new_weights.apply();
  for (const Weight& weight : weights) {
    if (weight.tensor.is_leaf() && weight.tensor.grad().defined()) {
      weight.tensor.mutable_grad().reset();
    }
  }
  if (new_random) new_random->apply();
  session = std::move(new_session);
  return client_state;
}

}  // namespace
}  // namespace store

LoadedCheckpoint load_checkpoint(const std::string& folder, const std::string& tag,
                                 torch::nn::Module& model, torch::optim::Optimizer* optimizer,
                                 SessionState& session, const LoadOptions& options) {
  return store::attempt("load a checkpoint from '" + folder + "'", [&] {
    if (!std::filesystem::is_directory(folder)) {
      store::refuse("there is no such folder.\nTo start afresh when nothing has been saved, ask ",
                    "mezzo::has_checkpoint first.");
    }
    const store::FolderLock lock(folder, store::FolderLock::For::reading);
    LoadedCheckpoint loaded;
    loaded.tag = store::find_tag(folder, tag);
    loaded.path = (store::Path(folder) / loaded.tag).string();
    loaded.client_state = store::attempt("load the checkpoint '" + loaded.path + "'", [&] {
      return store::load_folder(loaded.path, model, optimizer, session, options);
    });
    return loaded;
  });
}

}  // namespace mezzo::detail
