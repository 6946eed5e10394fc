#include "tool/driver/CompilerFlags.h"

#include "tool/driver/GccInstallation.h"
#include "clang/Driver/Options.h"
#include "clang/Tooling/ArgumentsAdjusters.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Option/ArgList.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/LineIterator.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Program.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

using namespace llvm;
namespace options = clang::driver::options;

namespace mezzo {
namespace {

/// conda's compilers search their environment without a flag that says so, and
/// CMake therefore leaves LibTorch's folder out of the command.
void addImplicitPaths(Words &Command) {
  const auto Found = sys::findProgramByName(Command.front());
  if (!Found)
    return;
  if (!besideProgram(*Found, "conda-meta")) {
    // Clang would take the newest GCC, which often has no C++ headers.
    if (const std::string Own = gccInstallationOf(*Found); !Own.empty())
      Command.insert(Command.begin() + 1, "--gcc-install-dir=" + Own);
    return;
  }
  Command[0] = *Found;
  if (const auto Include = besideProgram(*Found, "include"))
    Command.insert(Command.end(), {"-idirafter", *Include});
  const std::string Architecture =
      Triple(sys::getDefaultTargetTriple()).getArchName().str();
  if (const auto Root =
          besideProgram(*Found, Architecture + "-conda-linux-gnu/sysroot"))
    Command.insert(Command.begin() + 1, "--sysroot=" + *Root);
}

/// Clang reads the .cfg files beside the compiler, which another compiler does
/// not. conda's put its own headers before the project's `-isystem` folders.
void ignoreForeignConfiguration(Words &Command) {
  SmallString<256> Real;
  if (const auto Found = sys::findProgramByName(Command.front()))
    std::ignore = sys::fs::real_path(*Found, Real);
  if (!sys::path::filename(Real).contains("clang"))
    Command.emplace_back("--no-default-config");
}

void addOwnFlags(Words &Command) {
  const std::string Self = ownPath();
  // Warnings are the compiler's business, and GCC allows this narrowing.
  Command.insert(Command.end(), {"-w", "-Wno-c++11-narrowing"});
  // Clang's own headers, such as <stddef.h>. The wheel keeps its copy apart,
  // since it may share a prefix with a real Clang.
  const std::string Installed =
      besideProgram(Self, "lib/clang/" + Twine(LLVM_VERSION_MAJOR))
          .value_or(MEZZO_CLANG_RESOURCE_DIR);
  Command.push_back("-resource-dir=" +
                    besideProgram(Self, "lib/mezzo/clang").value_or(Installed));
  // A converted file must parse before its project links the runtime.
  if (besideProgram(Self, "include/mezzo/mezzo.h"))
    Command.insert(Command.end(),
                   {"-idirafter", *besideProgram(Self, "include")});
}

/// CMake's precompiled header calls itself a system header, which would hide
/// the project's headers in it. So this gives what it includes instead.
Words headersForcedBy(StringRef Header, StringRef Folder) {
  SmallString<256> Path(Header);
  sys::fs::make_absolute(Folder, Path);
  const auto Text = MemoryBuffer::getFile(Path);
  if (!isCMakePrecompiled(Header) || !Text)
    return {Header.str()};
  Words Included;
  for (line_iterator Next(**Text); !Next.is_at_end(); ++Next)
    if (StringRef Line = *Next; Line.consume_front("#include"))
      Included.push_back(Line.trim(" \r<>\"").str());
  return Included;
}

/// The result points into `Flags`.
opt::InputArgList parseFlags(ArrayRef<std::string> Flags) {
  SmallVector<const char *> Raw;
  for (const std::string &Word : Flags)
    Raw.push_back(Word.c_str());
  unsigned MissingIndex = 0, MissingCount = 0;
  return clang::driver::getDriverOptTable().ParseArgs(
      Raw, MissingIndex, MissingCount, opt::Visibility(options::ClangOption));
}

void render(const opt::Arg &Flag, const opt::ArgList &Parsed, Words &Into) {
  opt::ArgStringList Rendered;
  Flag.render(Parsed, Rendered);
  append_range(Into, Rendered);
}

/// Flags that Clang refuses, and those for modules and precompiled headers,
/// whose files are another compiler's or not built yet.
bool isForeign(const opt::Arg &Flag, StringRef Spelled) {
  const opt::Option &Kind = Flag.getOption();
  return Kind.matches(options::OPT_UNKNOWN) ||
         Kind.hasFlag(options::Unsupported) ||
         Kind.matches(options::OPT_include_pch) ||
         Spelled.starts_with("-fmodule") || Spelled.starts_with("-fplugin") ||
         Spelled.starts_with("-fprofile") || Spelled.starts_with("-flto") ||
         Spelled.starts_with("@");
}

} // namespace

std::optional<std::string> besideProgram(StringRef Program,
                                         const Twine &Relative) {
  SmallString<256> Path(
      sys::path::parent_path(sys::path::parent_path(Program)));
  sys::path::append(Path, Relative);
  return sys::fs::exists(Path) ? std::optional(Path.str().str()) : std::nullopt;
}

std::string ownPath() {
  static int Anchor = 0;
  return sys::fs::getMainExecutable("mezzo-tidy", &Anchor);
}

StringRef valueAfter(StringRef Flag, const Words &Command) {
  for (size_t I = Command.size(); I > 1; --I)
    if (Command[I - 2] == Flag)
      return Command[I - 1];
  return "";
}

Words forcedHeadersOf(const Words &Command) {
  Words Plain = Command, Headers;
  erase(Plain, "-Xclang");
  for (size_t I = 1; I < Plain.size(); ++I)
    if (Plain[I - 1] == "-include")
      Headers.push_back(Plain[I]);
  return Headers;
}

bool isCMakePrecompiled(StringRef Path) {
  return sys::path::filename(Path).starts_with("cmake_pch");
}

Words checkingSyntaxOnly(const Words &Command) {
  using namespace clang::tooling;
  const Words Silent =
      combineAdjusters(getClangStripOutputAdjuster(),
                       getClangStripDependencyFileAdjuster())(Command, "");
  Words Kept;
  for (size_t I = 0; I < Silent.size(); ++I) {
    const StringRef Word = Silent[I];
    const StringRef Next = I + 1 < Silent.size() ? Silent[I + 1] : StringRef();
    if (Word == "-Xclang" && Next == "-include-pch") {
      I += 3;
    } else if (Word == "-include" && isCMakePrecompiled(Next)) {
      // GCC would take the compiled form, however stale.
      for (const std::string &Header : headersForcedBy(Silent[++I], "."))
        Kept.insert(Kept.end(), {"-include", Header});
    } else if (Word != "-c" && !Word.starts_with("@") &&
               !Word.starts_with("-fmodule") && !Word.starts_with("-fdeps")) {
      Kept.push_back(Word.str());
    }
  }
  Kept.insert(Kept.end(), {"-fsyntax-only", "-w"});
  return Kept;
}

void dropLaunchers(Words &Command) {
  while (Command.size() > 1 && !StringRef(Command[1]).starts_with("-") &&
         is_contained({"ccache", "sccache", "distcc", "icecc"},
                      sys::path::filename(Command.front())))
    Command.erase(Command.begin());
}

Words withoutInputFiles(const Words &Flags) {
  const opt::InputArgList Parsed = parseFlags(Flags);
  Words Kept;
  for (const opt::Arg *Flag : Parsed)
    if (!Flag->getOption().matches(options::OPT_INPUT) &&
        !Flag->getOption().matches(options::OPT__DASH_DASH))
      render(*Flag, Parsed, Kept);
  return Kept;
}

Words adaptedToClang(const Words &Command, StringRef Folder,
                     bool OwnsSystemHeaders) {
  const opt::InputArgList Parsed = parseFlags(ArrayRef(Command).drop_front());
  Words Kept{Command.front()}, LateFolders;
  const auto ForceInclude = [&](StringRef Header) {
    // Past the driver, which would look for a precompiled form of the file.
    for (const std::string &Each : headersForcedBy(Header, Folder))
      Kept.insert(Kept.end(), {"-Xclang", "-include", "-Xclang", Each});
  };
  const auto ValueOf = [](const opt::Arg *Flag) -> StringRef {
    return Flag->getNumValues() > 0 ? Flag->getValue() : "";
  };
  for (auto Next = Parsed.begin(); Next != Parsed.end(); ++Next) {
    const opt::Option &Kind = (*Next)->getOption();
    const StringRef Value = ValueOf(*Next);
    const bool OpensPair =
        Kind.matches(options::OPT_Xclang) && std::next(Next) != Parsed.end();
    if (OpensPair && Value == "-include-pch")
      ++Next;
    else if (OpensPair && Value == "-include")
      ForceInclude(ValueOf(*++Next));
    else if (Kind.matches(options::OPT_include))
      ForceInclude(Value);
    else if (Kind.matches(options::OPT_isystem) && OwnsSystemHeaders)
      LateFolders.push_back(("-I" + Value).str());
    else if (Kind.matches(options::OPT__DASH_DASH))
      append_range(Kept, (*Next)->getValues());
    else if (!isForeign(**Next, Parsed.getArgString((*Next)->getIndex())))
      render(**Next, Parsed, Kept);
  }
  append_range(Kept, LateFolders);
  addImplicitPaths(Kept);
  ignoreForeignConfiguration(Kept);
  addOwnFlags(Kept);
  return Kept;
}

} // namespace mezzo
