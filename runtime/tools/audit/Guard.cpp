#include "Guard.h"

#include "Errors.h"
#include "Text.h"

namespace mezzo::audit {

namespace fs = std::filesystem;

static fs::path guardLibrary() {
  const fs::path Programs = fs::canonical("/proc/self/exe").parent_path();
  for (const char *Libraries : {MEZZO_LIBRARIES_FROM_PROGRAMS, "../lib"})
    if (fs::exists(Programs / Libraries / MEZZO_GUARD))
      return Programs / Libraries / MEZZO_GUARD;
  throw AuditError(text(MEZZO_GUARD ", which protects your files, is not in ",
                        (Programs / MEZZO_LIBRARIES_FROM_PROGRAMS).string(),
                        ".\nRun mezzo-audit where it was installed."));
}

static std::string putFirst(const std::string &Entry, const char *Variable) {
  const char *Others = std::getenv(Variable);
  return Others && *Others ? text(Entry, ':', Others) : Entry;
}

std::map<std::string, std::string> guardFiles(const fs::path &Folder) {
  // LD_PRELOAD splits at spaces and colons, and has no way to quote them.
  const auto CanBeNamed = [](const fs::path &Path) {
    return Path.string().find_first_of(" :") == std::string::npos;
  };
  fs::path Library = guardLibrary();
  if (!CanBeNamed(Library)) {
    fs::create_symlink(Library, Folder / MEZZO_GUARD);
    Library = Folder / MEZZO_GUARD;
  }
  if (!CanBeNamed(Library))
    throw AuditError(
        "set TMPDIR to a folder with no space or colon in its path");
  return {
      {"LD_PRELOAD", putFirst(Library, "LD_PRELOAD")},
      {"ASAN_OPTIONS", putFirst("verify_asan_link_order=0", "ASAN_OPTIONS")}};
}

} // namespace mezzo::audit
