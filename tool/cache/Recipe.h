#pragma once

#include "tool/cache/Precompiled.h"
#include "clang/Frontend/CompilerInvocation.h"
#include "clang/Lex/PreprocessorOptions.h"
#include "llvm/ADT/StringSet.h"

namespace mezzo {

/// How to precompile the library headers of a source's opening. It has nothing
/// of the project's but the flags that matter, so that sources share it.
class Recipe {
public:
  using MacroFlags = decltype(clang::PreprocessorOptions::Macros);

  Recipe(const clang::CompilerInvocation &OfSource,
         std::vector<LibraryInclude> Headers, llvm::vfs::FileSystem &Disk);

  /// Equal keys give equal results while the headers stay as they are.
  std::string key() const;
  /// The `-I` folders that it leaves out, as absolute paths.
  llvm::ArrayRef<std::string> projectFolders() const { return ProjectFolders; }
  /// The `-D` and `-U` flags that it leaves out.
  const MacroFlags &projectMacros() const { return ProjectMacros; }

  /// Takes in those that might have changed `Result`, and returns whether there
  /// were any.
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
