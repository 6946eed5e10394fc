#pragma once

#include "tool/driver/CommandLine.h"

#include <mutex>

namespace mezzo {

/// Each source's options, found as clang-tidy finds them. Unlike there, a file
/// that cannot be used is an error, and mezzo's checks and the project's
/// headers are on by default. Threads may share it.
class Configuration {
public:
  struct Layer {
    clang::tidy::ClangTidyOptions Options;
    /// A path, or the name of a flag.
    std::string Origin;
  };

  explicit Configuration(const CommandLine &Given) : Given(Given) {}

  /// What the files and `--config` say of `Source`, the weakest first.
  llvm::Expected<std::vector<Layer>> layersFor(llvm::StringRef Source);
  /// The result of merging the defaults, the layers and the flags. Every
  /// setting in it is valid.
  llvm::Expected<const clang::tidy::ClangTidyOptions &>
  optionsFor(llvm::StringRef Source);

private:
  llvm::Expected<std::optional<Layer>> layerFromFlags() const;
  clang::tidy::ClangTidyOptions combine(llvm::ArrayRef<Layer> Layers) const;

  const CommandLine &Given;
  std::mutex Lock;
  llvm::StringMap<clang::tidy::ClangTidyOptions> ByFolder;
};

} // namespace mezzo
