// These calls use barriers, which a rank passes whatever the others are doing: see Note [Rounds].
// Ranks that name different paths still take equally many rounds, so that they meet again at the
// next file that they share.
#include "mezzo/once.h"

#include <fcntl.h>

#include <atomic>
#include <cstring>
#include <exception>
#include <fstream>

#include "api/context.h"
#include "distributed/request.h"
#include "mezzo/error.h"

namespace mezzo {
namespace detail {
namespace {

/// The process that may talk to other ranks. A forked child may not, and neither may the destructor
/// of a global, which runs after the ranks have parted.
std::atomic<pid_t> connected_process{0};

[[maybe_unused]] const bool watches_exit = []() noexcept {
  struct AtExit {
    ~AtExit() { connected_process = 0; }
  };
  // A thread's own objects are destroyed before any global.
  thread_local const AtExit at_exit;
  connected_process = getpid();
  return true;
}();

bool shares_files(Context& context) {
  return context.job.is_distributed() && connected_process == getpid();
}

std::string full_path(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored).lexically_normal();
}

/// Pipes and devices, such as /dev/stderr, are each rank's own.
bool is_special_file(const std::string& path) {
  std::error_code ignored;
  const std::string full = full_path(path);
  return std::filesystem::is_other(path, ignored) || full.rfind("/dev/std", 0) == 0 ||
         full.rfind("/dev/fd/", 0) == 0 || full.rfind("/proc/", 0) == 0;
}

/// The ranks that make one call with the same paths.
class FileCallers {
 public:
  /// Returns once every rank has got this far, or has made some other request.
  FileCallers(Context& context, const char* name, const std::vector<std::string>& paths)
      : communication_(context.communication), name_(name), key_(distributed::digest(name)) {
    for (const std::string& path : paths) {
      key_ = distributed::digest(key_, static_cast<int64_t>(distributed::digest(full_path(path))));
    }
    is_first_ = communication_.barrier(name_, key_).first_rank == context.job.rank();
  }

  bool is_first() const { return is_first_; }

  void wait_for_all() { communication_.barrier(name_, distributed::digest(key_, 0)); }

  /// Gives every caller the first one's outcome. A barrier carries one bit, and the usual outcome,
  /// zero, needs none.
  FileOutcome share(FileOutcome own) {
    uint64_t unsent = own.error != 0 ? 2 * static_cast<uint64_t>(own.error) - 1 : 2 * own.value;
    uint64_t received = 0;
    const uint64_t any_callers = distributed::digest("has more to say of a file");
    for (uint64_t bit = 1; communication_.barrier(name_, any_callers, unsent != 0).any_failed;
         bit <<= 1) {
      if (communication_.barrier(name_, distributed::digest(key_, 1), unsent % 2 == 1).any_failed) {
        received |= bit;
      }
      unsent /= 2;
    }
    if (received % 2 == 0) return {received / 2, 0};
    return {0, static_cast<int>((received + 1) / 2)};
  }

 private:
  distributed::CommunicationThread& communication_;
  const char* name_;
  uint64_t key_;
  bool is_first_ = false;
};

std::string path_of_descriptor(FILE* file) {
  return "/proc/self/fd/" + std::to_string(fileno(file));
}

/// A file with no name. Unlike /dev/null, it can be read back and synced.
std::shared_ptr<FILE> make_stand_in(const std::string& path, bool is_copy) {
  FILE* made = std::tmpfile();
  if (made == nullptr) {
    throw Error("cannot make a temporary file to stand for '" + path +
                "', which another rank writes: " + std::strerror(errno));
  }
  std::shared_ptr<FILE> stand_in(made, [](FILE* file) { std::fclose(file); });
  if (is_copy) {
    std::ofstream(path_of_descriptor(made), std::ios::binary)
        << std::ifstream(path, std::ios::binary).rdbuf();
  }
  return stand_in;
}

/// `open_path` opens the file or its stand-in, and returns whether it could. If the rank that
/// writes could not, no other tries, and all have its `errno`.
void open_once(const char* path, bool writes, bool keeps_contents,
               c10::function_ref<bool(const char* path, bool is_stand_in)> open_path) {
  Context& context = default_context();
  const bool is_shared = path != nullptr && shares_files(context);
  if (is_shared && !writes) wait_for_writer(path);
  if (!is_shared || !writes || is_special_file(path)) {
    open_path(path, false);
    return;
  }
  context.written_files.add(full_path(path));
  FileCallers callers(context, "open", {path});
  const std::shared_ptr<FILE> stand_in =
      callers.is_first() ? nullptr : make_stand_in(path, keeps_contents);
  if (keeps_contents) callers.wait_for_all();
  const int own_error = !callers.is_first() || open_path(path, false) ? 0 : errno;
  if (const int error = callers.share({0, own_error}).error; error != 0) {
    errno = error;
  } else if (stand_in) {
    open_path(path_of_descriptor(stand_in.get()).c_str(), true);
  }
}

}  // namespace

FileOutcome change_once(const char* name, const std::vector<std::string>& paths,
                        c10::function_ref<FileOutcome()> change) {
  Context& context = default_context();
  if (!shares_files(context)) return change();
  FileCallers callers(context, name, paths);
  FileOutcome own;
  try {
    if (callers.is_first()) own = change();
  } catch (const std::filesystem::filesystem_error& error) {
    callers.share({0, error.code().value()});
    throw;
  }
  return callers.share(own);
}

StreamPath path_for_writing(const std::string& path, bool also_reads) {
  Context& context = default_context();
  if (!shares_files(context) || is_special_file(path)) return {path, nullptr};
  context.written_files.add(full_path(path));
  FileCallers callers(context, "open", {path});
  if (!also_reads) return {callers.is_first() ? path : "/dev/null", nullptr};

  StreamPath chosen{path, nullptr};
  if (!callers.is_first()) {
    const std::shared_ptr<FILE> stand_in = make_stand_in(path, /*is_copy=*/true);
    chosen = {path_of_descriptor(stand_in.get()), stand_in};
  }
  // The writer may empty the file as it opens it.
  callers.wait_for_all();
  return chosen;
}

void wait_for_writer(const std::string& path) {
  Context& context = default_context();
  if (shares_files(context) && context.written_files.has(full_path(path))) {
    context.communication.barrier("reads a file", 0);
  }
}

}  // namespace detail

FILE* once::c::fopen(const char* path, const char* mode) {
  const bool updates = std::strchr(mode, '+') != nullptr;
  FILE* opened = nullptr;
  detail::open_once(path, updates || mode[0] != 'r', updates && mode[0] != 'w',
                    [&](const char* chosen, bool is_stand_in) {
                      std::string how = mode;
                      // The stand-in exists already.
                      if (const size_t only_new = how.find('x');
                          is_stand_in && only_new != std::string::npos) {
                        how.erase(only_new, 1);
                      }
                      opened = std::fopen(chosen, how.c_str());
                      return opened != nullptr;
                    });
  return opened;
}

int once::c::open(const char* path, int flags, mode_t permissions) {
  const int access = flags & O_ACCMODE;
  int opened = -1;
  // O_TMPFILE makes a file with no name, and includes O_DIRECTORY.
  detail::open_once(path, access != O_RDONLY && (flags & O_DIRECTORY) == 0,
                    access == O_RDWR && (flags & O_TRUNC) == 0,
                    [&](const char* chosen, bool is_stand_in) {
                      const int dropped = is_stand_in ? O_EXCL | O_NOFOLLOW | O_DIRECT : 0;
                      opened = ::open(chosen, flags & ~dropped, permissions);
                      return opened >= 0;
                    });
  return opened;
}

}  // namespace mezzo
