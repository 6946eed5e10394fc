#include "tool/driver/Subprocess.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Program.h"

using namespace llvm;

namespace mezzo {

Expected<int> runCommand(const Words &Command) {
  const auto Program = sys::findProgramByName(Command.front());
  if (!Program)
    return createStringError("cannot run " + Command.front() + ": " +
                             Program.getError().message());
  std::string Cause;
  const int ExitCode = sys::ExecuteAndWait(
      *Program, to_vector_of<StringRef>(Command), /*Env=*/std::nullopt,
      /*Redirects=*/{}, /*SecondsToWait=*/0, /*MemoryLimit=*/0, &Cause);
  if (ExitCode < 0)
    return createStringError(Command.front() + " failed: " + Cause);
  return ExitCode;
}

Expected<Words> withResponseFiles(const Words &Command) {
  BumpPtrAllocator Storage;
  SmallVector<const char *> Raw;
  for (const std::string &Word : Command)
    Raw.push_back(Word.c_str());
  if (Error Problem = cl::ExpansionContext(Storage, cl::TokenizeGNUCommandLine)
                          .expandResponseFiles(Raw))
    return Problem;
  return Words(Raw.begin(), Raw.end());
}

} // namespace mezzo
