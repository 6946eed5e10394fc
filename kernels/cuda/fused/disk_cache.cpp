#include "cuda/fused/disk_cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <utility>

#define XXH_INLINE_ALL
#define XXH_NO_INLINE_HINTS 1
#include <xxhash.h>

namespace mezzo::kernels::fused::gpu {
namespace {

/// Eviction touches no other name. Half-written files have it too, so a killed run leaks nothing.
constexpr std::string_view kEntryPrefix = "fused-";
constexpr size_t kDigestLetters = 32;

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

std::string digest_of(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  std::array<char, kDigestLetters + 1> letters{};
  std::snprintf(letters.data(), letters.size(), "%016llx%016llx",
                static_cast<unsigned long long>(hash.high64),
                static_cast<unsigned long long>(hash.low64));
  return letters.data();
}

std::string path_of(const std::string& folder, std::string_view key) {
  return folder + "/" + std::string(kEntryPrefix) + digest_of(key);
}

/// An entry is this and then its contents. It covers the key, so no entry can pass for another.
std::string seal_of(std::string_view key, std::string_view contents) {
  return digest_of(digest_of(key).append(contents));
}

// Entries are code, so the folders are private, which std::filesystem cannot do atomically.
void make_folders(const std::string& path) {
  for (size_t end = 0; end != std::string::npos;) {
    end = path.find('/', end + 1);
    mkdir(path.substr(0, end).c_str(), S_IRWXU);
  }
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string home_folder() {
  if (std::string home = variable("HOME"); !home.empty()) return home;
  std::array<char, 16384> buffer{};
  passwd user{};
  passwd* found = nullptr;
  getpwuid_r(getuid(), &user, buffer.data(), buffer.size(), &found);
  return found == nullptr ? "" : found->pw_dir;
}

}  // namespace

DiskCache::DiskCache(std::string folder, uint64_t max_bytes)
    : folder_(std::move(folder)), max_bytes_(max_bytes) {}

std::string DiskCache::default_folder() {
  if (const std::string own = variable("MEZZO_CACHE_DIR"); !own.empty()) return own + "/kernels";
  if (const std::string caches = variable("XDG_CACHE_HOME"); !caches.empty()) {
    return caches + "/mezzo-tidy/kernels";
  }
  const std::string home = home_folder();
  return home.empty() ? "" : home + "/.cache/mezzo-tidy/kernels";
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const File file(std::fopen(path_of(folder_, key).c_str(), "rbe"), std::fclose);
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) return std::nullopt;
  const auto size = static_cast<uint64_t>(status.st_size);
  if (size < kDigestLetters || size > max_bytes_) return std::nullopt;
  std::string entry(size, '\0');
  if (std::fread(entry.data(), 1, size, file.get()) != size) return std::nullopt;
  std::string contents = entry.substr(kDigestLetters);
  if (entry.compare(0, kDigestLetters, seal_of(key, contents)) != 0) return std::nullopt;
  futimens(fileno(file.get()), nullptr);  // Many file systems do not record reads.
  return contents;
}

void DiskCache::store(std::string_view key, std::string_view contents) const {
  if (folder_.empty() || kDigestLetters + contents.size() > max_bytes_) return;
  make_folders(folder_);
  const std::string path = path_of(folder_, key);
  std::string staged = path + ".XXXXXX";
  const int descriptor = mkostemp(staged.data(), O_CLOEXEC);
  if (descriptor < 0) return;
  const std::string entry = seal_of(key, contents).append(contents);
  const bool is_whole =
      write(descriptor, entry.data(), entry.size()) == static_cast<ssize_t>(entry.size());
  if (close(descriptor) != 0 || !is_whole || std::rename(staged.c_str(), path.c_str()) != 0) {
    unlink(staged.c_str());
  }
  evict();
}

void DiskCache::evict() const {
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(folder_.c_str()), closedir);
  if (!folder) return;
  std::multimap<std::pair<time_t, long>, std::pair<std::string, uint64_t>> by_last_use;
  uint64_t total = 0;
  while (const dirent* entry = readdir(folder.get())) {
    struct stat status{};
    if (std::string_view(entry->d_name).substr(0, kEntryPrefix.size()) != kEntryPrefix ||
        fstatat(dirfd(folder.get()), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISREG(status.st_mode)) {
      continue;
    }
    by_last_use.insert({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                        {entry->d_name, static_cast<uint64_t>(status.st_size)}});
    total += status.st_size;
  }
  for (const auto& [time, file] : by_last_use) {
    if (total <= max_bytes_) break;
    unlinkat(dirfd(folder.get()), file.first.c_str(), 0);
    total -= file.second;
  }
}

}  // namespace mezzo::kernels::fused::gpu
