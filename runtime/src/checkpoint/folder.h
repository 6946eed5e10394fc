// Note [Publishing]
// A save writes everything into a staging folder, syncs it, and then takes effect by one rename.
// For a new tag that is the rename of the folder. To replace a tag, the tensor files move in beside
// the old ones, which they cannot harm since they are named by their contents, and the rename is
// that of the manifest. `latest` is renamed last. So no step needs more than POSIX gives on a
// network file system, and the next save can tell what a dead one left.
#pragma once

#include <string>

#include "checkpoint/files.h"
#include "checkpoint/manifest.h"
#include "checkpoint/tensors.h"

namespace mezzo::detail::checkpoint {

void check_tag(const std::string& tag);

/// Returns `tag`, or if that is empty the one in `latest`. Throws unless it names a checkpoint.
std::string find_tag(const Path& folder, const std::string& tag);

/// One save, which leaves no trace unless it is published.
class StagedCheckpoint {
 public:
  /// `folder` must exist.
  StagedCheckpoint(const Path& folder, std::string tag);
  StagedCheckpoint(const StagedCheckpoint&) = delete;
  StagedCheckpoint& operator=(const StagedCheckpoint&) = delete;
  ~StagedCheckpoint();

  /// Writes a tensor file and lists it in `manifest`. `role` is "model" or "state".
  void write(const std::string& role, const TensorList& tensors, Manifest& manifest);
  void publish(const Manifest& manifest);

 private:
  void clear_staging();

  FileLock lock_;
  Path folder_;
  std::string tag_;
  Path staging_;
  Path draft_;
};

}  // namespace mezzo::detail::checkpoint
