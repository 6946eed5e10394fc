#pragma once

#include "rewrites/checks/Proposal.h"
#include "tool/driver/OtherSources.h"
#include "tool/driver/ParseCache.h"
#include "tool/driver/Parsing.h"
#include "tool/driver/WorkerPool.h"
#include "clang/Basic/FileManager.h"

namespace mezzo {

/// The sources that have been parsed so far: their facts, and the text that
/// those refer to. Reading more moves the facts.
class Project {
public:
  /// `Named` holds real paths. Parses are kept in `ParsesFolder`, if given.
  Project(const CommandLine &Given, const CompileCommands &Commands,
          std::set<std::string> Named, std::string ParsesFolder = "");

  llvm::Error readNamed();
  /// Reads the other sources that a plan needs. Returns false if none was new.
  llvm::Expected<bool> readOthers(OtherFiles Needed);

  const std::set<std::string> &named() const { return Named; }
  /// The CUDA sources that Clang rejects. That is no error, and has been said.
  const std::set<std::string> &unreadable() const { return Unreadable; }
  /// The first other source that does not compile, or null.
  const FileFacts *firstBrokenSource() const;
  llvm::ArrayRef<FileFacts> facts() const { return Facts; }
  /// One entry for each of the facts.
  llvm::ArrayRef<Inclusions> inclusions() const { return Included; }
  /// Those of the named sources.
  const TidyDiagnostics &diagnostics() const { return Diagnostics; }
  SourceTexts &texts() { return Texts; }
  /// For a source that has been read.
  const clang::tidy::ClangTidyOptions &optionsOf(llvm::StringRef Source) const {
    return llvm::cantFail(Commands.optionsFor(Source));
  }
  /// For what concerns the whole run, such as colour.
  const clang::tidy::ClangTidyOptions &firstOptions() const {
    return optionsOf(*Named.begin());
  }

  struct Failure {
    std::string Source, Errors;
  };
  /// Parses again each source that one of the `Converted` files is part of.
  std::optional<Failure> firstFailureWith(const Contents &Converted,
                                          llvm::StringRef OnlySource = "");
  llvm::Error checkCompilesWith(const Contents &Converted);

  /// Rules out a lambda around the site, and the next time any edit of its
  /// text. Returns false if nothing was left to rule out.
  bool obstruct(const Site &Subject, const std::string &Obstacle);

private:
  llvm::Error read(llvm::ArrayRef<std::string> Sources, llvm::StringRef Why);
  std::vector<ParsedSource> parse(llvm::ArrayRef<std::string> Sources,
                                  llvm::StringRef Why);
  llvm::Error checkCanBeParsed(llvm::StringRef Source) const;
  void setAside(const std::string &Source, TidyDiagnostics Errors);
  llvm::Error loadTextsOf(const FileFacts &File);

  const CommandLine &Given;
  const CompileCommands &Commands;
  const std::set<std::string> Named;
  const WorkerPool Pool;
  HeaderCache Cache;
  ParseCache Parses;
  std::optional<OtherSources> Others;

  std::vector<FileFacts> Facts;
  std::vector<Inclusions> Included;
  /// How many of them have had their headers' other includers read.
  size_t Followed = 0;
  TidyDiagnostics Diagnostics;
  std::set<std::string> Unreadable;

  clang::DiagnosticOptions EngineOptions;
  clang::DiagnosticsEngine Engine;
  clang::FileManager Files;
  clang::SourceManager Buffers;
  SourceTexts Texts;
};

} // namespace mezzo
