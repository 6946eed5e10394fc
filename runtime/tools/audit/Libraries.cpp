#include "Libraries.h"

#include "Errors.h"
#include "Process.h"
#include "Text.h"

namespace mezzo::audit {

const char *const HowToConvert =
    "Convert it with mezzo-tidy --fix and link mezzo::runtime, or add "
    "mezzo_enable(TARGET) to its CMakeLists.txt. Then build it again.";

/// Empty for a script, or on a system without ldd.
static std::string librariesOf(const std::filesystem::path &Program) {
  const std::filesystem::path Lister = programNamed("ldd");
  return Lister.empty() ? "" : outputOf({Lister, Program}, {});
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
