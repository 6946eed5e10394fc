#include <algorithm>
#include <fstream>
#include <random>

#include "audit/path_redirection.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/client_record.h"
#include "checkpoint/division.h"
#include "checkpoint/fallback.h"
#include "checkpoint/frozen.h"
#include "checkpoint/named_weights.h"
#include "checkpoint/optimizer_state.h"
#include "checkpoint/part_writer.h"
#include "checkpoint/random_state.h"
#include "checkpoint/refusal.h"
#include "distributed/collectives.h"
#include "distributed/request.h"
#include "optim/parameters.h"
#include "torch_compat/plain_ops.h"

namespace mezzo::detail::checkpoint {
namespace {

constexpr const char* kSaving = "saves a checkpoint";

/// A save in the middle of an accumulation must not replace the one from the last update.
std::string default_tag(const session::SessionState& session) {
  std::string tag = "global_step" + std::to_string(session.global_steps);
  if (session.pending_steps > 0) tag += "_micro" + std::to_string(session.pending_steps);
  return tag;
}

/// What a checkpoint holds. No tensor is copied.
struct Contents {
  /// All ranks make one together.
  Contents(Context& context, const torch::nn::Module& model, const torch::optim::Optimizer* trained)
      : optimizer(trained), weights(weights_of_model(model)), all_weights(weights) {
    outside = weights_outside(weights, optimizer);
    all_weights.insert(all_weights.end(), outside.begin(), outside.end());
    manifest.random = store_random_state(context, all_weights, state_tensors);
  }

  /// Lists the rest. Ranks after the first list only what all ranks have.
  Part list(Context& context, const session::SessionState& session, const ClientState& client_state,
            const SaveOptions& options);

  const torch::optim::Optimizer* optimizer;
  Weights weights, outside, all_weights;
  Manifest manifest;
  TensorList model_tensors, state_tensors;
};

Part Contents::list(Context& context, const session::SessionState& session,
                    const ClientState& client_state, const SaveOptions& options) {
  const bool is_first = context.job.rank() == 0;
  const Weights frozen = options.frozen ? Weights() : take_frozen(context, weights, optimizer);
  manifest.model = store_weights(context, weights, model_tensors);
  manifest.outside_parameters = store_weights(context, outside, state_tensors);
  if (optimizer != nullptr) {
    manifest.optimizer = store_optimizer(*optimizer, all_weights, session.pending_gradients,
                                         /*with_own_archive=*/is_first, state_tensors);
  }
  if (is_first) {
    manifest.frozen = checksums_of(context, frozen);
    manifest.session = session;
    manifest.session.pending_gradients.clear();
    manifest.client = store_client_state(client_state, state_tensors);
    const std::string loaders =
        optimizer != nullptr ? context.loaders.saved(device_of(*optimizer)) : "";
    if (!loaders.empty()) manifest.loaders = state_tensors.add_bytes("loaders/#json", loaders);
  }
  manifest.forms = model_tensors.forms();
  manifest.forms.insert(state_tensors.forms().begin(), state_tensors.forms().end());
  return {{"model", model_tensors.entries()}, {"state", state_tensors.entries()}};
}

/// Rank 0 writes alone unless all ranks reach its folder, and would divide the tensors alike.
int agree_on_writers(Context& context, PartWriter& writer, const Path& folder, uint64_t number,
                     uint64_t digest) {
  const std::vector<int64_t> first = distributed::values_of_ranks(
      context, kSaving, {static_cast<int64_t>(number), static_cast<int64_t>(digest)});
  writer.parts.emplace(parts_path(folder, first[0]));
  const bool can_write = writer.rank == 0 || (static_cast<uint64_t>(first[1]) == digest &&
                                              writer.parts->join(writer.rank));
  return distributed::on_any_rank(context, kSaving, !can_write) ? 1 : context.job.world_size();
}

/// Whether this machine can hold a copy of `bytes` for each of its ranks, with room to spare.
bool has_room_for(Context& context, uint64_t bytes) {
  constexpr int kUsualRanksOfMachine = 8;
  std::ifstream memory("/proc/meminfo");
  std::string word;
  while (memory >> word && word != "MemAvailable:") continue;
  uint64_t kibibytes = 0;
  return !(memory >> kibibytes) ||
         bytes * std::min(context.job.world_size(), kUsualRanksOfMachine) < kibibytes * 1024 / 2;
}

/// Gives the writer a snapshot, and returns true, only if all ranks want one and can take it.
bool agree_on_snapshot(Context& context, PartWriter& writer, bool is_wanted) {
  const bool has_room = is_wanted && has_room_for(context, bytes_in(writer.part));
  if (distributed::on_any_rank(context, kSaving, !has_room)) return false;
  std::optional<Part> snapshot;
  try {
    snapshot = snapshot_of(writer.part);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): write() needs less memory.
  }
  if (distributed::on_any_rank(context, kSaving, !snapshot)) return false;
  writer.part = std::move(*snapshot);
  return true;
}

}  // namespace

std::string save_checkpoint(Context& context, const std::string& named_folder,
                            const std::string& tag, const torch::nn::Module& model,
                            const torch::optim::Optimizer* optimizer,
                            const session::SessionState& session, const ClientState& client_state,
                            const SaveOptions& options) {
  // A thread gains little on less than this.
  constexpr uint64_t kLeastBackgroundBytes = 16 << 20;
  finish_save(context);
  const std::string folder = audit::path_to_write(context, named_folder);
  const std::string name = tag.empty() ? default_tag(session) : tag;
  const std::string path = (Path(folder) / name).string();
  const compat::PlainOps plain;
  Contents contents(context, model, optimizer);
  distributed::wait_for_ranks(context, kSaving, distributed::digest(path));

  const int ranks = context.job.world_size();
  const uint64_t number = ranks > 1 ? std::random_device()() : 0;
  const auto writer = std::make_shared<PartWriter>();
  writer->action = "save the checkpoint '" + path + "'";
  writer->rank = context.job.rank();
  writer->keep_last = options.keep_last;
  Path place;
  Part all;
  std::optional<Division> division;
  distributed::succeed_or_fail_together(context, kSaving, [&] {
    attempt(writer->action, [&] {
      if (folder.empty()) refuse("its folder has an empty name.");
      if (options.keep_last < 0)
        refuse("keep_last is ", options.keep_last, ".\nUse 0 to keep all.");
      check_tag(name);
      // The program may change its working folder while a thread writes.
      place = std::filesystem::absolute(folder);
      all = contents.list(context, session, client_state, options);
      division.emplace(context, all, ranks);
      if (writer->rank != 0) return;
      make_folders(place);
      writer->staged.emplace(place, name);
      writer->fallback = fallback_of(place);
      if (ranks > 1) std::filesystem::create_directory(parts_path(place, number));
    });
  });
  if (ranks > 1)
    writer->writers = agree_on_writers(context, *writer, place, number, division->digest);
  if (writer->writers != ranks) division.emplace(context, all, 1);
  writer->part = std::move(division->own);
  writer->names = std::move(division->names);
  writer->manifest = std::move(contents.manifest);
  writer->manifest.shards = std::move(division->shards);

  if (agree_on_snapshot(context, *writer, options.background.value_or(false))) {
    context.background_save.start([writer] { return writer->run(); });
    return path;
  }
  // The fallback stands in only for a load that follows `latest`, and a program that names its
  // tags may load by them.
  const bool has_fallback = writer->rank == 0 && !options.background.has_value() && tag.empty() &&
                            bytes_in(all) >= kLeastBackgroundBytes && make_fallback(place);
  writer->syncs_last = distributed::on_any_rank(context, kSaving, has_fallback);
  const auto tidy = [has_fallback, fallback = writer->fallback] {
    if (has_fallback) remove_fallback(fallback);
  };
  try {
    distributed::succeed_or_fail_together(context, kSaving, [&] { writer->write(); });
  } catch (...) {
    tidy();
    throw;
  }
  distributed::succeed_or_fail_together(context, kSaving, [&] { writer->publish(); });
  if (writer->syncs_last) context.background_save.start([writer] { return writer->sync(); }, tidy);
  return path;
}

void finish_save(Context& context) {
  if (!context.background_save.is_uncollected()) return;
  constexpr const char* kWaiting = "waits for a checkpoint";
  const BackgroundSave::Failure failure = context.background_save.collect();
  // A rank that has the cause comes before one that only knows of it.
  try {
    for (const bool is_elsewhere : {false, true}) {
      distributed::succeed_or_fail_together(context, kWaiting, [&] {
        if (failure.error && failure.is_elsewhere == is_elsewhere)
          std::rethrow_exception(failure.error);
      });
    }
  } catch (...) {
    context.background_save.forget_tidying();
    throw;
  }
  context.background_save.tidy_up();
}

}  // namespace mezzo::detail::checkpoint
