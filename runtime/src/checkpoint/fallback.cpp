#include "checkpoint/fallback.h"

#include <string>

#include "checkpoint/folder.h"
#include "checkpoint/manifest.h"
#include "checkpoint/tensors.h"

namespace mezzo::detail::checkpoint {

Path fallback_of(const Path& folder) {
  const Path real = std::filesystem::canonical(folder);
  return real.parent_path() / ("." + real.filename().string() + ".mezzo-previous");
}

bool make_fallback(const Path& folder) {
  const Path fallback = fallback_of(folder);
  bool is_made = false;
  try {
    const std::string tag = find_tag(folder, "");
    const Manifest manifest = read_manifest(folder / tag);
    // If there is one already, its save may never have been synced.
    is_made = std::filesystem::create_directory(fallback);
    if (!is_made) return false;
    std::filesystem::create_directory(fallback / tag);
    const auto link = [&](const std::string& name) {
      std::filesystem::create_hard_link(folder / tag / name, fallback / tag / name);
    };
    for (const auto& file : manifest.files) link(file.first);
    link(kManifestName);
    write_new_file(fallback / kLatestName, tag);
    for (const Path& each : {fallback / tag, fallback, fallback.parent_path()}) sync_folder(each);
    return true;
  } catch (const std::runtime_error&) {
    if (is_made) remove_fallback(fallback);
    return false;
  }
}

void remove_fallback(const Path& fallback) {
  // The next save tries again.
  std::error_code ignored;
  if (std::filesystem::exists(fallback, ignored)) std::filesystem::remove_all(fallback, ignored);
}

bool needs_fallback(const Path& folder) {
  std::error_code unreadable;
  if (!std::filesystem::exists(fallback_of(folder) / kLatestName, unreadable)) return false;
  const Path latest = folder / find_tag(folder, "");
  const Manifest manifest = read_manifest(latest);
  try {
    TensorReader(latest, manifest).verify_unread();
    return false;
  } catch (const std::runtime_error&) {
    return true;
  }
}

}  // namespace mezzo::detail::checkpoint
