#include <optional>
#include <utility>

#include "audit/path_redirection.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/client_record.h"
#include "checkpoint/context.h"
#include "checkpoint/fallback.h"
#include "checkpoint/files.h"
#include "checkpoint/folder.h"
#include "checkpoint/frozen.h"
#include "checkpoint/manifest.h"
#include "checkpoint/named_weights.h"
#include "checkpoint/optimizer_state.h"
#include "checkpoint/random_state.h"
#include "checkpoint/refusal.h"
#include "checkpoint/tensors.h"
#include "distributed/collectives.h"
#include "distributed/request.h"
#include "env/warnings.h"
#include "session/session_state.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::checkpoint {
namespace {

/// `pending_gradients` is null if the optimizer's state is not being loaded.
session::SessionState resumed_session(session::SessionState session,
                                      const session::SessionState& saved,
                                      const std::vector<at::Tensor>* pending_gradients,
                                      const LoadOptions& options) {
  // Whatever was pending belongs to the weights that are being replaced.
  session.pending_steps = 0;
  session.pending_gradients.clear();
  session.decisions.clear();
  if (options.module_only) return session;
  session.decisions = saved.decisions;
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

/// A checkpoint that has been read and checked. Nothing changes until it is applied.
class PreparedLoad {
 public:
  PreparedLoad(Context& context, const Path& checkpoint, const torch::nn::Module& model,
               torch::optim::Optimizer* optimizer, const session::SessionState& running,
               const LoadOptions& options);

  /// Only the optimizer's own load() can still fail, and it runs first.
  void apply();

  session::SessionState session;
  ClientState client_state;

 private:
  Context& context_;
  Weights weights_;
  WeightUpdate new_weights_;
  std::optional<OptimizerUpdate> new_optimizer_;
  std::optional<RandomUpdate> new_random_;
  std::optional<data::SavedLoaders> new_loaders_;
};

PreparedLoad::PreparedLoad(Context& context, const Path& checkpoint, const torch::nn::Module& model,
                           torch::optim::Optimizer* optimizer, const session::SessionState& running,
                           const LoadOptions& options)
    : context_(context), weights_(weights_of_model(model)), new_weights_(context) {
  const Manifest manifest = read_manifest(checkpoint);
  TensorReader reader(checkpoint, manifest);
  const bool loads_optimizer =
      optimizer != nullptr && options.optimizer_state && !options.module_only;
  if (loads_optimizer && !manifest.optimizer) {
    refuse("it was saved with no optimizer.\nSet LoadOptions::optimizer_state to false.");
  }

  const Weights outside = weights_outside(weights_, optimizer);
  Weights stored = weights_;
  pass_over_frozen(context, stored, manifest.frozen, options.strict);
  new_weights_.prepare(stored, manifest.model, reader, options.strict);
  weights_.insert(weights_.end(), outside.begin(), outside.end());
  if (loads_optimizer) {
    new_optimizer_.emplace(context, *optimizer, weights_, *manifest.optimizer, reader,
                           options.strict);
  }
  if (!options.module_only) {
    // OptimizerUpdate has already checked that these are the right parameters.
    new_weights_.prepare(outside, manifest.outside_parameters, reader, /*strict=*/false);
  }
  // Loading a teacher, or weights to fine-tune, must not rewind the process's generators. A rank
  // that the saving job did not have keeps its own.
  const auto rank = static_cast<size_t>(context.job.rank());
  if (loads_optimizer && options.random_state && rank < manifest.random.size()) {
    new_random_.emplace(weights_, manifest.random[rank], reader);
  }
  if (loads_optimizer && options.data_position) {
    new_loaders_.emplace(manifest.loaders.empty() ? "" : reader.read_bytes(manifest.loaders),
                         device_of(*optimizer));
    if (!options.random_state) new_loaders_->generators.clear();
  }
  session =
      resumed_session(running, manifest.session,
                      new_optimizer_ ? &new_optimizer_->pending_gradients() : nullptr, options);
  client_state = read_client_state(manifest.client, reader);
  reader.verify_unread();
}

void PreparedLoad::apply() {
  if (new_optimizer_) new_optimizer_->apply();
  new_weights_.apply();
  for (const Weight& weight : weights_) {
    if (weight.tensor.is_leaf() && weight.tensor.grad().defined()) {
      weight.tensor.mutable_grad().reset();
    }
  }
  if (new_random_) new_random_->apply();
  if (new_loaders_)
    context_.loaders.restore(std::move(*new_loaders_), data::Loaders::Resumer::engine);
}

}  // namespace

LoadedCheckpoint load_checkpoint(Context& context, const std::string& named_folder,
                                 const std::string& tag, torch::nn::Module& model,
                                 torch::optim::Optimizer* optimizer, session::SessionState& session,
                                 const LoadOptions& options) {
  finish_save(context);
  const compat::PlainOps plain;
  const std::string folder = audit::path_to_read(context, named_folder, tag);
  LoadedCheckpoint loaded;
  std::optional<PreparedLoad> prepared;
  const auto on_checkpoint = [&](const auto& work) {
    attempt("load the checkpoint '" + loaded.path + "'", work);
  };
  distributed::succeed_or_fail_together(context, "loads a checkpoint", [&] {
    attempt("load a checkpoint from '" + folder + "'", [&] {
      if (!std::filesystem::is_directory(folder)) {
        refuse("there is no such folder.\nTo start afresh when nothing has been saved, ask ",
               "mezzo::has_checkpoint first.");
      }
      const FileLock lock(folder, FileLock::For::reading);
      const bool falls_back = tag.empty() && needs_fallback(folder);
      const Path source = falls_back ? fallback_of(folder) : Path(folder);
      loaded.tag = find_tag(source, tag);
      loaded.path = (source / loaded.tag).string();
      if (falls_back && context.job.is_main_rank()) {
        env::print_warning("the last checkpoint in '" + folder +
                           "' did not reach the disk whole, so the one before is loaded from '" +
                           loaded.path + "'");
      }
      on_checkpoint(
          [&] { prepared.emplace(context, loaded.path, model, optimizer, session, options); });
    });
  });
  distributed::wait_for_ranks(context, "loads a checkpoint", distributed::digest(loaded.tag));
  on_checkpoint([&] { prepared->apply(); });
  session = std::move(prepared->session);
  loaded.client_state = std::move(prepared->client_state);
  return loaded;
}

}  // namespace mezzo::detail::checkpoint
