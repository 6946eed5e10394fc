#include "tool/Conversion.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/WithColor.h"

int main(int Count, const char **Arguments) {
  const llvm::InitLLVM Llvm(Count, Arguments);
  llvm::setBugReportMsg(
      "mezzo-tidy crashed. Please report it, with this backtrace.\n");
  auto Given = mezzo::parseCommandLine(Count, Arguments);
  llvm::Expected<int> ExitCode =
      Given ? mezzo::runConversion(std::move(*Given)) : Given.takeError();
  if (ExitCode)
    return *ExitCode;
  llvm::WithColor::error(llvm::errs(), "mezzo-tidy")
      << toString(ExitCode.takeError()) << "\n";
  return 1;
}
