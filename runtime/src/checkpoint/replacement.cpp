#include "checkpoint/replacement.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <optional>

#include "checkpoint/checksum.h"

namespace mezzo::detail::checkpoint {
namespace {

namespace fs = std::filesystem;
using FileStatus = struct stat;

bool may_access(const Path& path, int mode) {
  return ::faccessat(AT_FDCWD, path.c_str(), mode, AT_EACCESS) == 0;
}

bool is_in_procfs(const Path& folder) {
  struct statfs system{};
  return ::statfs(folder.c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/// The name that a write to `path` reaches, even through a dangling link. Empty if there is none.
std::optional<Path> name_behind(const Path& path) {
  constexpr int kMostLinks = 40;
  std::error_code failure;
  Path name = fs::absolute(path, failure);
  for (int links = 0; !failure && links < kMostLinks; ++links) {
    // Such a link, as behind /dev/stdout, means an open file and not its name.
    if (is_in_procfs(name.parent_path())) break;
    std::error_code absent;
    if (!fs::is_symlink(name, absent)) return name;
    name = name.parent_path() / fs::read_symlink(name, failure);
  }
  return std::nullopt;
}

Path beside(const Path& target, const std::string& suffix) {
  const std::string name = target.filename().string();
  return target.parent_path() /
         ((name.size() + suffix.size() > NAME_MAX ? checksum_of(name) : name) + suffix);
}

/// Locks an empty file of that name, after any other save that has it. What a dead one left goes.
void claim_draft(const Path& draft, std::optional<FileLock>& lock) {
  for (;;) {
    lock.emplace(draft, O_RDWR | O_CREAT | O_NOFOLLOW, FileLock::For::writing);
    FileStatus locked{}, named{};
    ::fstat(lock->descriptor().number(), &locked);
    if (::lstat(draft.c_str(), &named) != 0 || named.st_ino != locked.st_ino) continue;
    if (locked.st_size == 0) return;
    fs::remove(draft);
  }
}

/// Gives the draft the old file's owner and mode. Returns whether that is all that it has to lose.
bool take_attributes(const Descriptor& draft, const Path& target, const FileStatus& old) {
  const bool has_owner = ::fchown(draft.number(), old.st_uid, old.st_gid) == 0;
  const bool has_mode = ::fchmod(draft.number(), old.st_mode & ALLPERMS) == 0;
  const bool has_acl = ::getxattr(target.c_str(), "system.posix_acl_access", nullptr, 0) > 0;
  return has_owner && has_mode && !has_acl && old.st_nlink == 1;
}

void overwrite_file(const Path& target, const Path& source) {
  constexpr uint64_t kChunk = 1 << 22;
  const InputFile from(source);
  OutputFile to(target, O_TRUNC);
  for (uint64_t done = 0; done < from.size(); done += kChunk)
    to.write(from.read(done, std::min(kChunk, from.size() - done)));
  to.finish();
}

}  // namespace

bool replace_file(const Path& path, c10::function_ref<void(OutputFile&)> write) {
  const std::optional<Path> target = name_behind(path);
  if (!target || !target->has_filename()) return false;
  const Path folder = target->parent_path();
  FileStatus old{};
  const bool exists = ::stat(target->c_str(), &old) == 0;
  if (exists ? !S_ISREG(old.st_mode) || !may_access(*target, W_OK) : errno != ENOENT) return false;
  if (!may_access(folder, W_OK | X_OK)) return false;
  const auto sync_names = [&] {
    if (may_access(folder, R_OK)) sync_folder(folder);
  };

  const Path draft = beside(*target, ".mezzo-saving"), kept = beside(*target, ".mezzo-old");
  std::optional<FileLock> lock;
  claim_draft(draft, lock);
  ::unlink(kept.c_str());
  bool is_kept = false;
  try {
    OutputFile file(draft, O_NOFOLLOW);
    const bool is_alike = !exists || take_attributes(lock->descriptor(), *target, old);
    write(file);
    file.finish();
    is_kept = !is_alike && ::link(target->c_str(), kept.c_str()) == 0;
    std::error_code failure;
    fs::rename(draft, *target, failure);
    if (failure == std::errc::device_or_resource_busy ||
        failure == std::errc::operation_not_permitted) {
      // A mount point, or another user's file in a sticky folder. The draft outlasts a kill.
      overwrite_file(*target, draft);
      fs::remove(draft);
      ::unlink(kept.c_str());
      return true;
    }
    if (failure) throw fs::filesystem_error("renaming failed", draft, failure);
  } catch (...) {
    ::unlink(draft.c_str());
    ::unlink(kept.c_str());
    throw;
  }
  sync_names();
  if (!is_kept) return true;
  // The old file has other names or rights. It is rewritten while the draft stands in for it.
  overwrite_file(kept, *target);
  fs::rename(kept, *target);
  sync_names();
  return true;
}

}  // namespace mezzo::detail::checkpoint
