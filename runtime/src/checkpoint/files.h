// Files whose every failure is reported, and whose contents outlast a power cut.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace mezzo::detail::checkpoint {

using Path = std::filesystem::path;

class Descriptor {
 public:
  Descriptor(Path path, int flags);
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int number() const { return number_; }
  const Path& path() const { return path_; }
  /// Returns once the file's contents are on the disk.
  void sync() const;
  void close();

 private:
  Path path_;
  int number_;
};

class InputFile {
 public:
  explicit InputFile(const Path& path);
  uint64_t size() const { return size_; }
  void read(uint64_t offset, void* bytes, uint64_t count) const;
  std::string read(uint64_t offset, uint64_t count) const;

 private:
  Descriptor descriptor_;
  uint64_t size_ = 0;
};

class OutputFile {
 public:
  /// A file that did not exist before.
  explicit OutputFile(const Path& path);
  /// `flags` are those of `open`, beside O_WRONLY.
  OutputFile(const Path& path, int flags);
  void write(std::string_view bytes);
  /// Returns once the contents are on the disk.
  void finish();
  /// Like finish(), but the contents may be only in the page cache.
  void close() { descriptor_.close(); }

 private:
  Descriptor descriptor_;
};

/// Keeps other saves out, if the file system has locks. The lock ends with its process.
class FileLock {
 public:
  enum class For { reading, writing };

  FileLock(const Path& folder, For purpose);
  /// `flags` are those of `open`.
  FileLock(const Path& path, int flags, For purpose);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  const Descriptor& descriptor() const { return descriptor_; }

 private:
  Descriptor descriptor_;
};

std::string read_small_file(const Path& path, uint64_t max_bytes);
void write_new_file(const Path& path, std::string_view bytes);
/// Returns once the folder's list of names is on the disk.
void sync_folder(const Path& folder);
/// Creates `folder` and its parents, durably.
void make_folders(const Path& folder);
/// True for a dangling link too.
bool is_present(const Path& path);

}  // namespace mezzo::detail::checkpoint
