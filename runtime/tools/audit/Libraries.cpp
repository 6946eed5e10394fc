#include "Libraries.h"

#include "Errors.h"
#include "Process.h"
#include "Text.h"

#include <fstream>
#include <unistd.h>

namespace mezzo::audit {

const char *const HowToConvert =
    "Convert it with mezzo-tidy --fix and link mezzo::runtime, or add "
    "mezzo_enable(TARGET) to its CMakeLists.txt. Then build it again.";

static bool isProgram(const std::filesystem::path &File) {
  std::error_code Ignored;
  return std::filesystem::is_regular_file(File, Ignored) &&
         access(File.c_str(), X_OK) == 0;
}

/// Empty if \p Word names no program.
static std::filesystem::path programNamed(const std::string &Word) {
  if (Word.find('/') != std::string::npos)
    return isProgram(Word) ? std::filesystem::absolute(Word) : "";
  const char *Path = std::getenv("PATH");
  std::istringstream Folders(Path ? Path : "");
  for (std::string Folder; std::getline(Folders, Folder, ':');)
    if (isProgram(std::filesystem::path(Folder) / Word))
      return std::filesystem::absolute(std::filesystem::path(Folder) / Word);
  return "";
}

/// Empty for a script, or on a system without ldd.
static std::string librariesOf(const std::filesystem::path &Program) {
  const std::filesystem::path Lister = programNamed("ldd");
  if (Lister.empty())
    return "";
  const TemporaryFolder Folder;
  Process Listing({Lister, Program}, {}, Folder.path() / "output");
  while (!Listing.wait()) {
  }
  return text(std::ifstream(Folder.path() / "output").rdbuf());
}

void refuseUnconverted(const std::vector<std::string> &Command) {
  // A launcher or a wrapper may come first.
  for (const std::string &Word : Command) {
    const std::filesystem::path Program = programNamed(Word);
    if (Program.empty())
      continue;
    const std::string Libraries = librariesOf(Program);
    if (Libraries.find("libmezzo.so") != std::string::npos)
      return;
    if (Libraries.find("libc10.so") != std::string::npos)
      throw AuditError(text("'", Word,
                            "' was not converted: it does not use mezzo's "
                            "runtime. It has not been run.\n",
                            HowToConvert));
  }
}

} // namespace mezzo::audit
