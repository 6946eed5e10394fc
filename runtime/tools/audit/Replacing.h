// What the guard's replacements for the C library's functions share.
#pragma once

#include "Overlay.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <type_traits>

// An asm label sets the symbol's name, since the C library's headers define
// some of these functions inline.
#define MEZZO_REPLACE(Symbol, Result, ...)                                     \
  __attribute__((visibility("default"))) Result replace_##Symbol(              \
      __VA_ARGS__) __asm__(#Symbol);                                           \
  Result replace_##Symbol(__VA_ARGS__)

/// The function that replace_Symbol hides.
#define MEZZO_REPLACED(Symbol)                                                 \
  ([] {                                                                        \
    static void *const Found = dlsym(RTLD_NEXT, #Symbol);                      \
    return reinterpret_cast<decltype(&replace_##Symbol)>(Found);               \
  }())

namespace mezzo::audit {

/// Returns Use(Path), or the C library's value for a failure if Path is null.
template <class Call> auto unlessNull(const char *Path, Call Use) {
  using Result = decltype(Use(Path));
  if (Path)
    return Use(Path);
  if constexpr (std::is_pointer_v<Result>)
    return Result{};
  else
    return Result{-1};
}

inline OverlaidPath::Links linksOf(int Flags) {
  return (Flags & AT_SYMLINK_NOFOLLOW) != 0 ? OverlaidPath::DoNotFollow
                                            : OverlaidPath::Follow;
}

/// For a call that changes nothing. \p Flags are as for fstatat.
template <class Call>
auto reading(int Folder, const char *Path, int Flags, Call Use) {
  if (!Path || !hasOverlay())
    return Use(Path);
  return unlessNull(OverlaidPath(Folder, Path, linksOf(Flags)).toRead(), Use);
}

} // namespace mezzo::audit
