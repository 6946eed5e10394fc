#pragma once

#include "tool/driver/CompilerFlags.h"
#include "tool/driver/Configuration.h"
#include "clang/Tooling/CompilationDatabase.h"

#include <map>

#include <set>

namespace mezzo {

/// Why mezzo-tidy does not read this source, as in "which is C", or empty.
llvm::StringRef reasonToSkip(llvm::StringRef Source);

/// The real paths of the sources that the user named, less those to skip.
llvm::Expected<std::set<std::string>>
sourcesToRead(llvm::ArrayRef<std::string> Sources);

/// Judges by the file's name. CUDA counts as C++.
bool isCxxSource(llvm::StringRef Path);

/// Reads a compile_commands.json.
llvm::Expected<std::unique_ptr<clang::tooling::CompilationDatabase>>
readDatabase(const std::string &Path);

/// The project's compile commands, made fit for the Clang inside mezzo-tidy
/// whichever compiler they were written for. Sources go by their real paths.
class CompileCommands : public clang::tooling::CompilationDatabase {
public:
  static llvm::Expected<std::unique_ptr<CompileCommands>>
  load(const CommandLine &Given, Configuration &Settings);
  /// Uses these commands in place of a compilation database.
  static std::unique_ptr<CompileCommands>
  from(std::vector<clang::tooling::CompileCommand> Commands,
       const CommandLine &Given, Configuration &Settings);

  /// Those of getCompileCommands(), as the project's own compiler takes them.
  /// For nvcc that is its host compiler.
  std::vector<clang::tooling::CompileCommand>
  asWritten(llvm::StringRef Source) const;
  std::vector<clang::tooling::CompileCommand>
  getCompileCommands(llvm::StringRef Source) const override;
  /// Those in the database that exist, sorted.
  std::vector<std::string> getAllFiles() const override { return Listed; }

  /// The configuration above the source, or above the link that stands for it.
  llvm::Expected<const clang::tidy::ClangTidyOptions &>
  optionsFor(llvm::StringRef Source) const;
  /// The files that optionsFor() reads.
  Words configurationFilesOf(llvm::StringRef Source) const;

  /// Whether a build system passed the whole command for one of its sources.
  bool isOneStepOfABuild() const { return !FixedCompiler.empty(); }

private:
  CompileCommands(const CommandLine &Given, Configuration &Settings)
      : Given(Given), Settings(Settings) {}

  void useFixedCommand(std::vector<std::string> Command);
  llvm::Error findDatabase();
  void indexSources();
  std::string spellingOf(llvm::StringRef Source) const;
  std::string configuredAs(llvm::StringRef Source) const;

  const CommandLine &Given;
  Configuration &Settings;
  std::unique_ptr<CompilationDatabase> Original;
  std::string FixedCompiler;
  std::vector<std::string> Listed;
  /// By real path. A link's own folder is where its includes are looked for.
  llvm::StringMap<std::string> Spellings;
};

} // namespace mezzo
