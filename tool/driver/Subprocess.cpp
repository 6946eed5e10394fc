#include "tool/driver/Subprocess.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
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

Expected<std::string> messagesOf(const Words &Command,
                                 const std::string &Folder) {
  SmallString<256> Log;
  if (const std::error_code Problem =
          sys::fs::createTemporaryFile("mezzo-tidy", "log", Log))
    return createStringError("cannot make a temporary file: " +
                             Problem.message());
  const FileRemover Remover(Log);
  // Other threads share this process's working directory.
  SmallVector<StringRef> Shell{"sh", "-c", R"(cd "$0" && exec "$@")", Folder};
  append_range(Shell, Command);
  const int ExitCode = sys::ExecuteAndWait(
      "/bin/sh", Shell, /*Env=*/std::nullopt, {"", "", Log.str()});
  const auto Text = MemoryBuffer::getFile(Log);
  const StringRef Messages = Text ? (*Text)->getBuffer() : "";
  if (ExitCode != 0)
    return createStringError(Command.front() + " failed: " + Messages.trim());
  return Messages.str();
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
