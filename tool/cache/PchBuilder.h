#pragma once

#include "tool/cache/Precompiled.h"
#include "clang/Frontend/CompilerInvocation.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "llvm/ADT/StringSet.h"

namespace mezzo {

/// Precompiles the library headers of a preamble. It leaves out the project's
/// own flags where they make no difference, so that sources can share the
/// result.
class PchBuilder {
public:
  using MacroFlags = decltype(clang::PreprocessorOptions::Macros);

  PchBuilder(const clang::CompilerInvocation &OfSource,
             std::vector<LibraryInclude> Headers, llvm::vfs::FileSystem &Disk);

  /// Equal keys give equal results while the headers stay as they are.
  std::string key() const;
  /// The `-I` folders that it leaves out, as absolute paths.
  llvm::ArrayRef<std::string> projectFolders() const { return ProjectFolders; }
  /// The `-D` and `-U` flags that it leaves out.
  const MacroFlags &projectMacros() const { return ProjectMacros; }

  /// Moves into the build those of projectMacros() that the headers in `Result`
  /// mention. Returns whether there were any.
  bool addMacrosFor(const Precompiled &Result);

  /// Returns the bytes of a Precompiled.
  std::string precompile() const;

private:
  bool addMacros(llvm::function_ref<bool(llvm::StringRef)> Matters);
  std::string text() const;

  clang::CompilerInvocation Invocation;
  std::vector<LibraryInclude> Headers;
  std::vector<std::string> ProjectFolders;
  MacroFlags AllMacros, ProjectMacros;
  llvm::StringSet<> AddedMacros;
};

} // namespace mezzo
