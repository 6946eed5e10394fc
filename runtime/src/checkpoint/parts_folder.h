// Note [Parts]
// The ranks' writers may be background threads, which make no collective calls, so they meet in a
// folder that is new for each save. A rank first leaves an empty receipt there. When its files are
// on the disk it lists them in the receipt and renames that, and if it fails it removes it. Rank 0
// waits for all, publishes, and removes the folder, which tells the others that the save is over.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "checkpoint/files.h"
#include "checkpoint/safetensors.h"

namespace mezzo::detail::checkpoint {

using FileDigests = std::map<std::string, FileDigest>;

class PartsFolder {
 public:
  explicit PartsFolder(Path path) : path_(std::move(path)) {}

  const Path& path() const { return path_; }

  /// Returns false if this rank cannot write there, as on a disk that only rank 0 has.
  bool join(int rank) const;
  void report(int rank, const FileDigests& files) const;
  void report_failure(int rank) const;

  /// Waits until no rank after the first is writing. Returns the first that failed, or 0.
  int wait_for_ranks(int count) const;
  FileDigests files_of(int rank) const;
  void wait_until_removed() const;

 private:
  Path receipt(int rank, bool is_final) const;

  Path path_;
};

}  // namespace mezzo::detail::checkpoint
