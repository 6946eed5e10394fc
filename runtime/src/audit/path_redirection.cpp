#include "audit/path_redirection.h"

#include "audit/channel.h"

namespace mezzo::detail::audit {
namespace {

namespace fs = std::filesystem;

/// Below the run's folder, so that files keep their names and their neighbours.
fs::path redirected(const std::string& path) {
  std::error_code failure;
  fs::path whole = fs::weakly_canonical(fs::absolute(path), failure);
  if (failure) whole = fs::absolute(path).lexically_normal();
  return folder() / record::kSavedFolder / whole.relative_path();
}

}  // namespace

std::string path_to_write(const std::string& path) {
  if (!is_on() || path.empty()) return path;
  const fs::path target = redirected(path);
  fs::create_directories(target.parent_path());
  return target.string();
}

std::string path_to_read(const std::string& path, const std::string& entry) {
  if (!is_on() || path.empty()) return path;
  const fs::path target = redirected(path);
  std::error_code ignored;
  return fs::exists(entry.empty() ? target : target / entry, ignored) ? target.string() : path;
}

}  // namespace mezzo::detail::audit
