#include "audit/path_redirection.h"

#include <dlfcn.h>

#include "audit/context.h"

namespace mezzo::detail::audit {
namespace {

namespace fs = std::filesystem;

bool needs_redirection(Context& context, const std::string& path) {
  return context.channel.is_on() && !path.empty() &&
         dlsym(RTLD_DEFAULT, record::kGuardSymbol) == nullptr;
}

/// Puts the full path below the run's folder, so that files keep their names and neighbours.
fs::path redirected(Context& context, const std::string& path) {
  std::error_code failure;
  fs::path full = fs::weakly_canonical(fs::absolute(path), failure);
  if (failure) full = fs::absolute(path).lexically_normal();
  return context.channel.folder() / record::kSavedFolder / full.relative_path();
}

}  // namespace

std::string path_to_write(Context& context, const std::string& path) {
  if (!needs_redirection(context, path)) return path;
  const fs::path target = redirected(context, path);
  fs::create_directories(target.parent_path());
  return target.string();
}

std::string path_to_read(Context& context, const std::string& path, const std::string& entry) {
  if (!needs_redirection(context, path)) return path;
  const fs::path target = redirected(context, path);
  std::error_code ignored;
  return fs::exists(entry.empty() ? target : target / entry, ignored) ? target.string() : path;
}

}  // namespace mezzo::detail::audit
