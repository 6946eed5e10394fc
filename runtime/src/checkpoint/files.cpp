#include "checkpoint/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "checkpoint/refusal.h"

namespace mezzo::detail::checkpoint {
namespace {

[[noreturn]] void refuse_with_errno(const char* doing, const Path& path) {
  const std::string cause = std::generic_category().message(errno);
  refuse(doing, " '", path.string(), "' failed: ", cause, ".");
}

template <class Call>
auto despite_signals(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

Descriptor::Descriptor(Path path, int flags)
    : path_(std::move(path)),
      number_(despite_signals([&] { return ::open(path_.c_str(), flags | O_CLOEXEC, 0666); })) {
  if (number_ < 0) refuse_with_errno("opening", path_);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

void Descriptor::sync() const {
  if (despite_signals([&] { return ::fsync(number_); }) != 0) refuse_with_errno("writing", path_);
}

void Descriptor::close() {
  if (::close(std::exchange(number_, -1)) != 0 && errno != EINTR) {
    refuse_with_errno("closing", path_);
  }
}

// Without O_NONBLOCK, opening a pipe would wait for ever.
InputFile::InputFile(const Path& path) : descriptor_(path, O_RDONLY | O_NONBLOCK) {
  struct stat status{};
  if (::fstat(descriptor_.number(), &status) != 0) refuse_with_errno("reading", path);
  if (!S_ISREG(status.st_mode)) refuse("'", path.string(), "' is not a regular file.");
  size_ = status.st_size;
}

void InputFile::read(uint64_t offset, void* bytes, uint64_t count) const {
  for (uint64_t done = 0; done < count;) {
    const ssize_t got = despite_signals([&] {
      return ::pread(descriptor_.number(), static_cast<char*>(bytes) + done, count - done,
                     static_cast<off_t>(offset + done));
    });
    if (got < 0) refuse_with_errno("reading", descriptor_.path());
    if (got == 0) refuse("'", descriptor_.path().string(), "' is truncated.");
    done += got;
  }
}

std::string InputFile::read(uint64_t offset, uint64_t count) const {
  std::string bytes(count, '\0');
  read(offset, bytes.data(), count);
  return bytes;
}

OutputFile::OutputFile(const Path& path) : OutputFile(path, O_CREAT | O_EXCL) {}

OutputFile::OutputFile(const Path& path, int flags) : descriptor_(path, O_WRONLY | flags) {}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written =
        despite_signals([&] { return ::write(descriptor_.number(), bytes.data(), bytes.size()); });
    if (written < 0) refuse_with_errno("writing", descriptor_.path());
    bytes.remove_prefix(written);
  }
}

void OutputFile::finish() {
  descriptor_.sync();
  descriptor_.close();
}

FileLock::FileLock(const Path& folder, For purpose)
    : FileLock(folder, O_RDONLY | O_DIRECTORY, purpose) {}

FileLock::FileLock(const Path& path, int flags, For purpose) : descriptor_(path, flags) {
  despite_signals(
      [&] { return ::flock(descriptor_.number(), purpose == For::writing ? LOCK_EX : LOCK_SH); });
}

// Closing is not enough: a child that another thread has forked shares the lock.
FileLock::~FileLock() { ::flock(descriptor_.number(), LOCK_UN); }

std::string read_small_file(const Path& path, uint64_t max_bytes) {
  const InputFile file(path);
  if (file.size() > max_bytes) {
    refuse("'", path.string(), "' is corrupt: it has more than ", max_bytes, " bytes.");
  }
  return file.read(0, file.size());
}

void write_new_file(const Path& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.finish();
}

void sync_folder(const Path& folder) {
  const Descriptor descriptor(folder, O_RDONLY | O_DIRECTORY);
  // Some network file systems cannot sync a folder, and say so with one of these.
  if (despite_signals([&] { return ::fsync(descriptor.number()); }) != 0 && errno != EINVAL &&
      errno != ENOTSUP) {
    refuse_with_errno("writing", folder);
  }
}

void make_folders(const Path& folder) {
  if (std::filesystem::is_directory(folder)) return;
  const Path parent = std::filesystem::absolute(folder).parent_path();
  make_folders(parent);
  std::filesystem::create_directory(folder);
  sync_folder(parent);
}

bool is_present(const Path& path) {
  return std::filesystem::exists(std::filesystem::symlink_status(path));
}

}  // namespace mezzo::detail::checkpoint
