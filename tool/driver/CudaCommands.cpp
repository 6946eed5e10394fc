#include "tool/driver/CudaCommands.h"

#include "tool/driver/Subprocess.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/StringSaver.h"

#include <map>
#include <mutex>

using namespace llvm;
using namespace clang::tooling;

namespace mezzo {
namespace {

Words wordsOf(StringRef Line) {
  BumpPtrAllocator Storage;
  StringSaver Saver(Storage);
  SmallVector<const char *> Raw;
  cl::TokenizeGNUCommandLine(Line, Saver, Raw);
  return Words(Raw.begin(), Raw.end());
}

/// Clang sets these itself. Libraries that see `__NVCC__` use nvcc's builtins.
bool isOnlyForNvcc(StringRef Flag) {
  return Flag.starts_with("-D__CUDA_ARCH__=") ||
         is_contained({"-D__CUDACC__", "-D__NVCC__", "-E", "-c"}, Flag);
}

/// The first step of the plan that reads the source, without its output.
/// Nothing if there is none.
Words hostCommandIn(StringRef Plan) {
  Words Toolkit, Step, Kept;
  for (StringRef Line : split(Plan, '\n')) {
    if (!Line.consume_front("#$ "))
      continue;
    if (Line.consume_front("INCLUDES="))
      Toolkit = wordsOf(Line);
    else if (Step.empty() && Line.contains(" -x c++ "))
      Step = wordsOf(Line);
  }
  for (size_t I = 0; I < Step.size(); ++I) {
    const StringRef Word = Step[I];
    const StringRef Next = I + 1 < Step.size() ? Step[I + 1] : StringRef();
    if (Word == "-o" || (Word == "-include" && Next == "cuda_runtime.h"))
      ++I;
    else if (Word == "c++" && I > 0 && is_contained(Step, "-D__CUDACC__"))
      Kept.emplace_back("cuda");
    // The toolkit's headers are not the project's, even to --system-headers.
    else if (Word.starts_with("-I") && is_contained(Toolkit, Word))
      Kept.insert(Kept.end(), {"-cxx-isystem", Word.drop_front(2).str()});
    else if (!isOnlyForNvcc(Word))
      Kept.push_back(Word.str());
  }
  return Kept;
}

/// Empty if nvcc is missing or refuses the command.
Words hostCommandOf(Words Command, const std::string &Folder) {
  static std::mutex Mutex;
  static std::map<std::pair<std::string, Words>, Words> Known;
  const std::lock_guard Lock(Mutex);
  const auto [Entry, IsNew] = Known.try_emplace({Folder, Command});
  if (!IsNew)
    return Entry->second;
  Command.emplace_back("--dryrun");
  if (Expected<std::string> Plan = messagesOf(Command, Folder))
    Entry->second = hostCommandIn(*Plan);
  else
    errs() << "mezzo-tidy: " << toString(Plan.takeError()) << "\n";
  return Entry->second;
}

Words toolkitFlagsFor(const Words &Command) {
  std::string Nvcc = "nvcc";
  for (StringRef Word : Command) {
    if (Word.starts_with("-D__CUDACC_VER_MAJOR__="))
      return {};
    if (Word.consume_front("--cuda-path="))
      Nvcc = (Word + "/bin/nvcc").str();
  }
  const Words Host = hostCommandOf({Nvcc, "-x", "cu", "-c", "/dev/null"}, ".");
  return withoutInputFiles(Host);
}

class HostCommands : public CompilationDatabase {
public:
  explicit HostCommands(std::unique_ptr<CompilationDatabase> Base)
      : Base(std::move(Base)) {}

  std::vector<CompileCommand>
  getCompileCommands(StringRef Source) const override {
    std::vector<CompileCommand> Commands = Base->getCompileCommands(Source);
    for (CompileCommand &Each : Commands)
      Each = withoutNvcc(std::move(Each));
    return Commands;
  }
  Words getAllFiles() const override { return Base->getAllFiles(); }

private:
  std::unique_ptr<CompilationDatabase> Base;
};

} // namespace

bool isNvcc(StringRef Program) {
  return sys::path::filename(Program) == "nvcc";
}

bool isCuda(const CompileCommand &Command) {
  const StringRef Language = valueAfter("-x", Command.CommandLine);
  return Language.empty()
             ? is_contained<StringRef>({".cu", ".cuh"},
                                       sys::path::extension(Command.Filename))
             : Language == "cu" || Language == "cuda";
}

CompileCommand withoutNvcc(CompileCommand Command) {
  dropLaunchers(Command.CommandLine);
  if (Command.CommandLine.empty() || !isNvcc(Command.CommandLine.front()))
    return Command;
  Words Host = hostCommandOf(Command.CommandLine, Command.Directory);
  if (Host.empty())
    return Command;
  Host.emplace_back("-c");
  if (const StringRef Output = valueAfter("-o", Command.CommandLine);
      !Output.empty())
    Host.insert(Host.end(), {"-o", Output.str()});
  Command.CommandLine = std::move(Host);
  return Command;
}

std::unique_ptr<CompilationDatabase>
withoutNvcc(std::unique_ptr<CompilationDatabase> Database) {
  return std::make_unique<HostCommands>(std::move(Database));
}

Words cudaFlagsFor(const CompileCommand &Command) {
  // Clang would take the toolkit from the usual places, and only a whole one.
  // The version says how a kernel is launched, as it is since CUDA 9.2.
  Words Flags{"-x", "cuda", "--cuda-host-only", "-nocudainc", "-nocudalib"};
  Flags.insert(Flags.end(), {"-Xclang", "-target-sdk-version=11.0", "-include",
                             "__clang_cuda_runtime_wrapper.h"});
  // CUDA 13.2 defines this in a header that Clang leaves out.
  Flags.emplace_back("-D_NV_RSQRT_SPECIFIER=");
  append_range(Flags, toolkitFlagsFor(Command.CommandLine));
  if (const auto Folder =
          besideProgram(ownPath(), "share/mezzo/cuda-fallbacks"))
    Flags.insert(Flags.end(), {"-idirafter", *Folder});
  return Flags;
}

} // namespace mezzo
