// What one rank does on the disk for one save. None of it is a collective call. See Note [Parts].
#pragma once

#include <list>
#include <optional>
#include <set>
#include <string>

#include "checkpoint/background.h"
#include "checkpoint/division.h"
#include "checkpoint/folder.h"
#include "checkpoint/manifest.h"
#include "checkpoint/parts_folder.h"

namespace mezzo::detail::checkpoint {

struct PartWriter {
  /// Writes this rank's tensors, and drops them.
  void write();
  /// Rank 0 publishes, once every rank has written. It throws if one has failed.
  void publish();
  /// Both of those, as a background thread does them. On any rank it returns when the save is over.
  BackgroundSave::Failure run();
  /// What is left for a background thread after those two, if `syncs_last`.
  BackgroundSave::Failure sync();

  /// "save the checkpoint '…'", for errors.
  std::string action;
  int rank = 0;
  /// How many ranks write.
  int writers = 1;
  Part part;
  std::optional<PartsFolder> parts;
  /// See Note [Fallback].
  bool syncs_last = false;
  /// They are kept open, since the program may move them. Rank 0 has those of all ranks.
  std::list<Descriptor> unsynced;

  // These are rank 0's.
  std::optional<StagedCheckpoint> staged;
  Manifest manifest;
  std::set<std::string> names;
  int64_t keep_last = 0;
  bool has_another_failed = false;
  Path fallback;
};

}  // namespace mezzo::detail::checkpoint
