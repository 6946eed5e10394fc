#include "monitor/log_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <utility>

namespace mezzo::detail::monitor {
namespace {

constexpr size_t kMostWaitingBytes = 65536;
constexpr int kLogFileFlags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC;
constexpr mode_t kLogFileMode = 0666;

LogFileError log_error_from_errno(const std::filesystem::path& path) {
  return {path, std::error_code(errno, std::generic_category())};
}

}  // namespace

std::filesystem::path make_log_folder(const std::string& folder) {
  std::error_code failure;
  std::filesystem::path path = std::filesystem::absolute(folder.empty() ? "." : folder, failure);
  if (!failure) std::filesystem::create_directories(path, failure);
  if (failure) throw LogFileError(folder, failure);
  // Permissions do not tell: the disk may be read-only or out of inodes.
  std::string probe = (path / ".mezzo-XXXXXX").string();
  const int descriptor = ::mkstemp(probe.data());
  if (descriptor < 0) throw log_error_from_errno(path);
  ::close(descriptor);
  ::unlink(probe.c_str());
  return path;
}

std::unique_ptr<LogFile> LogFile::append_to(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), kLogFileFlags, kLogFileMode);
  if (descriptor < 0) throw log_error_from_errno(path);
  return std::make_unique<LogFile>(path, descriptor);
}

std::unique_ptr<LogFile> LogFile::create_new(const std::filesystem::path& path) {
  const int descriptor = ::open(path.c_str(), kLogFileFlags | O_EXCL, kLogFileMode);
  if (descriptor >= 0) return std::make_unique<LogFile>(path, descriptor);
  if (errno == EEXIST) return nullptr;
  throw log_error_from_errno(path);
}

LogFile::LogFile(std::filesystem::path path, int descriptor)
    : path_(std::move(path)), descriptor_(descriptor) {}

LogFile::~LogFile() { ::close(descriptor_); }

bool LogFile::is_empty_on_disk() const { return ::lseek(descriptor_, 0, SEEK_END) <= 0; }

void LogFile::add(std::string_view record) {
  waiting_ += record;
  if (waiting_.size() >= kMostWaitingBytes) flush();
}

void LogFile::flush() {
  size_t written = 0;
  while (written < waiting_.size()) {
    const ssize_t count = ::write(descriptor_, &waiting_[written], waiting_.size() - written);
    if (count >= 0) {
      written += count;
    } else if (errno != EINTR) {
      const std::error_code cause(errno, std::generic_category());
      // Half a row would read as a whole one with another value.
      if (written > 0) {
        std::error_code ignored;
        std::filesystem::resize_file(path_, ::lseek(descriptor_, 0, SEEK_CUR) - written, ignored);
      }
      throw LogFileError(path_, cause);
    }
  }
  waiting_.clear();
}

}  // namespace mezzo::detail::monitor
