#include "OutputFile.h"

#include "Errors.h"
#include "Text.h"

#include <cstring>
#include <filesystem>
#include <fstream>
#include <unistd.h>

namespace mezzo::audit {

[[noreturn]] static void refuseToWrite(const std::string &Path, int Cause) {
  throw AuditError(text("cannot write '", Path, "': ", std::strerror(Cause)));
}

void requireWritable(const std::string &Path) {
  namespace fs = std::filesystem;
  std::error_code Ignored;
  if (fs::is_directory(Path, Ignored))
    refuseToWrite(Path, EISDIR);
  const bool Exists = fs::exists(Path, Ignored);
  const fs::path Needed =
      Exists ? fs::path(Path) : fs::absolute(Path).parent_path() / ".";
  if (access(Needed.c_str(), W_OK) != 0)
    refuseToWrite(Path, errno);
  // As in `--html ./train`, where the file's name was left out.
  std::string Magic(4, '\0');
  if (fs::is_regular_file(Path, Ignored) &&
      std::ifstream(Path, std::ios::binary).read(Magic.data(), 4) &&
      (Magic == "\177ELF" || Magic.rfind("#!", 0) == 0))
    throw AuditError(
        text("will not write a report over the program '", Path, "'"));
}

void writeFile(const std::string &Path, const std::string &Contents) {
  if (!(std::ofstream(Path, std::ios::binary) << Contents << std::flush))
    refuseToWrite(Path, errno);
}

} // namespace mezzo::audit
