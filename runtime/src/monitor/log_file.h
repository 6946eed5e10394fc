#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace mezzo::detail::monitor {

/// Reads "cannot write to 'PATH': CAUSE".
class LogFileError : public std::system_error {
 public:
  LogFileError(const std::filesystem::path& path, std::error_code cause)
      : std::system_error(cause, "cannot write to '" + path.string() + "'") {}
};

/// Makes `folder`, and checks that files can be made in it. Returns its absolute path, which
/// outlasts a change of the working directory.
std::filesystem::path make_log_folder(const std::string& folder);

/// A file that grows by whole records, so that a reader or a later run never meets half of one.
class LogFile {
 public:
  /// Opens the file, or makes it.
  static std::unique_ptr<LogFile> append_to(const std::filesystem::path& path);
  /// Null if the name is taken.
  static std::unique_ptr<LogFile> create_new(const std::filesystem::path& path);

  /// Owns `descriptor`.
  LogFile(std::filesystem::path path, int descriptor);
  LogFile(const LogFile&) = delete;
  LogFile& operator=(const LogFile&) = delete;
  /// Does not flush, since it could not report a failure.
  ~LogFile();

  bool is_empty_on_disk() const;
  void add(std::string_view record);
  void flush();

 private:
  std::filesystem::path path_;
  int descriptor_;
  std::string waiting_;
};

}  // namespace mezzo::detail::monitor
