#include "tool/driver/RealPaths.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

using namespace llvm;

namespace mezzo {

static SmallString<256> absolutePathOf(StringRef Path, StringRef Folder) {
  SmallString<256> Absolute(Path);
  if (!Folder.empty())
    sys::fs::make_absolute(Folder, Absolute);
  std::ignore = sys::fs::make_absolute(Absolute);
  return Absolute;
}

std::string realPathOf(StringRef Path, StringRef Folder) {
  const SmallString<256> Absolute = absolutePathOf(Path, Folder);
  SmallString<256> Real;
  if (!sys::fs::real_path(Absolute, Real))
    return Real.str().str();
  return sys::path::has_parent_path(Absolute) ? inRealFolder(Absolute)
                                              : Path.str();
}

std::string inRealFolder(StringRef Path, StringRef Folder) {
  const SmallString<256> Absolute = absolutePathOf(Path, Folder);
  SmallString<256> Result(realPathOf(sys::path::parent_path(Absolute)));
  sys::path::append(Result, sys::path::filename(Absolute));
  sys::path::remove_dots(Result, /*remove_dot_dot=*/true);
  return Result.str().str();
}

} // namespace mezzo
