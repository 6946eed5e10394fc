// Nearly all of a parse goes to LibTorch's headers, so they are compiled once
// and kept on disk. Threads and processes may share a cache.
#pragma once

#include "tool/cache/CacheSettings.h"
#include "tool/cache/PchBuilder.h"
#include "tool/cache/Precompiled.h"

#include <atomic>
#include <map>
#include <mutex>

namespace mezzo {

/// What a parse needs besides its invocation to start after the headers.
struct LoadedPch {
  FileSystem Disk;
  unsigned Counter;
};

class HeaderCache {
public:
  HeaderCache(CacheSettings Settings, bool ShowsProgress)
      : Settings(std::move(Settings)), ShowsProgress(ShowsProgress) {}

  /// Makes `Invocation` load its first library headers precompiled, unless that
  /// might alter what the source means.
  std::optional<LoadedPch> precompileFor(clang::CompilerInvocation &Invocation,
                                         const FileSystem &Disk);

private:
  struct Entry {
    std::once_flag Filled;
    std::unique_ptr<llvm::MemoryBuffer> Bytes;
    Precompiled Contents;
  };

  bool isUsable();
  const Precompiled &entryFor(const PchBuilder &Wanted);
  static bool load(const std::string &Path, Entry &Into);
  void build(const PchBuilder &Wanted, const std::string &Path, Entry &Into);
  void say(const llvm::Twine &Message) const;

  const CacheSettings Settings;
  const bool ShowsProgress;
  std::mutex Mutex;
  std::optional<bool> HasFolder;
  /// False once an entry could not be written. No more are built after that.
  std::atomic<bool> KeepsEntries = true;
  std::map<std::string, Entry> Entries;
};

} // namespace mezzo
