// Note [Publishing]
// A save writes everything into a staging folder, syncs it, and then takes effect by one rename.
// For a new tag that is the rename of the folder. To replace a tag, the tensor files move in beside
// the old ones, which they cannot harm since they are named by their contents, and the rename is
// that of the manifest. `latest` is renamed last. So no step needs more than POSIX gives on a
// network file system, and the next save can tell what a dead one left. See Note [Fallback]
// for a save that syncs its tensor files last.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include "checkpoint/files.h"
#include "checkpoint/manifest.h"
#include "checkpoint/safetensors.h"

namespace mezzo::detail::checkpoint {

inline constexpr const char* kLatestName = "latest";

void check_tag(const std::string& tag);

/// Returns `tag`, or if that is empty the one in `latest`. Throws unless it names a checkpoint.
std::string find_tag(const Path& folder, const std::string& tag);

/// Where in the staging folder the ranks of one save meet. See Note [Parts].
Path parts_path(const Path& folder, uint64_t number);

/// Returns the new file's name and digest. `role` is "model" or "state".
std::pair<std::string, FileDigest> write_tensor_file(const Path& folder, const std::string& role,
                                                     int rank, std::vector<NamedTensor> tensors,
                                                     bool syncs);

/// One save, which leaves no trace unless it is published.
class StagedCheckpoint {
 public:
  /// `folder` must exist.
  StagedCheckpoint(const Path& folder, std::string tag);
  StagedCheckpoint(const StagedCheckpoint&) = delete;
  StagedCheckpoint& operator=(const StagedCheckpoint&) = delete;
  ~StagedCheckpoint();

  /// Where the tensor files must be before publish().
  const Path& draft() const { return draft_; }
  /// If `keep_last` is not 0, only that many of the checkpoints that were saved so are left.
  void publish(Manifest& manifest, int64_t keep_last);

 private:
  void clear_staging();
  void remove_checkpoint(const std::string& tag);

  FileLock lock_;
  Path folder_;
  std::string tag_;
  Path staging_;
  Path draft_;
};

}  // namespace mezzo::detail::checkpoint
