// Changes to files that are made once, however many ranks ask for them. Of the ranks that make the
// same call with the same paths, the lowest acts, and all get its result. Other ranks need not make
// the call. On one rank each function does what the one that it is named after does.
#pragma once

#include <c10/util/FunctionRef.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <system_error>
#include <type_traits>
#include <vector>

#include "mezzo/export.h"

namespace mezzo {
namespace detail {

struct FileOutcome {
  uint64_t value = 0;
  /// As `errno`. If it is set, there is no value.
  int error = 0;
};

/// `change` may throw `filesystem_error`. The other ranks then get its code.
MEZZO_API FileOutcome change_once(const char* name, const std::vector<std::string>& paths,
                                  c10::function_ref<FileOutcome()> change);

/// A path that a stream may be opened with until the end of the statement.
struct StreamPath : std::string {
  /// Keeps a stand-in file alive.
  std::shared_ptr<FILE> stand_in;
};

MEZZO_API StreamPath path_for_writing(const std::string& path, bool also_reads);
MEZZO_API void wait_for_writer(const std::string& path);

template <class Path>
std::string text_of_path(const Path& path) {
  if constexpr (std::is_pointer_v<Path>) {
    if (path == nullptr) return "";
  }
  return std::filesystem::path(path).string();
}

/// What one call of the standard library's is given.
struct FileArguments {
  template <class... Arguments>
  explicit FileArguments(Arguments&... arguments) {
    (add(arguments), ...);
  }

  void add(std::error_code& given) { code = &given; }
  template <class Argument>
  void add(const Argument& given) {
    if constexpr (std::is_convertible_v<const Argument&, std::filesystem::path>) {
      paths.push_back(text_of_path(given));
    }
  }

  std::vector<std::string> paths;
  std::error_code* code = nullptr;
};

template <class Call>
auto call_filesystem_once(const char* name, const FileArguments& given, Call call) {
  using Result = decltype(call());
  bool has_acted = false;
  const FileOutcome outcome = change_once(name, given.paths, [&] {
    has_acted = true;
    FileOutcome own;
    if constexpr (std::is_void_v<Result>) {
      call();
    } else {
      own.value = call();
    }
    own.error = given.code != nullptr ? given.code->value() : 0;
    return own;
  });
  const std::error_code code(outcome.error, std::generic_category());
  if (given.code == nullptr && code) {
    const std::string second = given.paths.size() > 1 ? given.paths[1] : "";
    throw std::filesystem::filesystem_error(name, given.paths.at(0), second, code);
  }
  if (given.code != nullptr && !has_acted) *given.code = code ? code : std::error_code();
  // After an error, `remove_all` gives -1, and the others false.
  const uint64_t failed = std::is_same_v<Result, bool> ? 0 : UINT64_MAX;
  return static_cast<Result>(code ? failed : outcome.value);
}

template <class Call>
int call_c_once(const char* name, const FileArguments& given, Call call) {
  const FileOutcome outcome =
      change_once(name, given.paths, [&] { return FileOutcome{0, call() == 0 ? 0 : errno}; });
  if (outcome.error == 0) return 0;
  errno = outcome.error;
  return -1;
}

}  // namespace detail

// NOLINTBEGIN(bugprone-macro-parentheses)
#define MEZZO_ONCE(caller, function, name)                                \
  template <class... Arguments>                                           \
  auto name(Arguments&&... arguments) {                                   \
    return detail::caller(#function, detail::FileArguments(arguments...), \
                          [&] { return function(arguments...); });        \
  }
#define MEZZO_FILESYSTEM_ONCE(name) MEZZO_ONCE(call_filesystem_once, std::filesystem::name, name)
#define MEZZO_C_ONCE(name) MEZZO_ONCE(call_c_once, ::name, name)
// NOLINTEND(bugprone-macro-parentheses)

namespace once {

MEZZO_FILESYSTEM_ONCE(copy)
MEZZO_FILESYSTEM_ONCE(copy_file)
MEZZO_FILESYSTEM_ONCE(copy_symlink)
MEZZO_FILESYSTEM_ONCE(create_directories)
MEZZO_FILESYSTEM_ONCE(create_directory)
MEZZO_FILESYSTEM_ONCE(create_directory_symlink)
MEZZO_FILESYSTEM_ONCE(create_hard_link)
MEZZO_FILESYSTEM_ONCE(create_symlink)
MEZZO_FILESYSTEM_ONCE(remove)
MEZZO_FILESYSTEM_ONCE(remove_all)
MEZZO_FILESYSTEM_ONCE(rename)
MEZZO_FILESYSTEM_ONCE(resize_file)

/// For a stream that only writes. One rank gets `path`, and what the others write is discarded.
template <class Path>
detail::StreamPath output(const Path& path) {
  return detail::path_for_writing(detail::text_of_path(path), /*also_reads=*/false);
}

/// For a stream that reads too. The other ranks each get a private copy of the file.
template <class Path>
detail::StreamPath update(const Path& path) {
  return detail::path_for_writing(detail::text_of_path(path), /*also_reads=*/true);
}

/// Returns `path` once the rank that writes the file has got as far as this one.
template <class Path>
std::string input(const Path& path) {
  std::string text = detail::text_of_path(path);
  detail::wait_for_writer(text);
  return text;
}

namespace c {

MEZZO_C_ONCE(link)
MEZZO_C_ONCE(mkdir)
MEZZO_C_ONCE(remove)
MEZZO_C_ONCE(rename)
MEZZO_C_ONCE(rmdir)
MEZZO_C_ONCE(symlink)
MEZZO_C_ONCE(unlink)

/// To write, one rank opens the file and the others a private stand-in. To read, they wait as
/// `input` does.
MEZZO_API FILE* fopen(const char* path, const char* mode);
MEZZO_API int open(const char* path, int flags, mode_t permissions = 0);

}  // namespace c
}  // namespace once

#undef MEZZO_C_ONCE
#undef MEZZO_FILESYSTEM_ONCE
#undef MEZZO_ONCE

}  // namespace mezzo
