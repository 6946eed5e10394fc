// What mezzo_enable has written down about some programs that share code. The
// format is private to it and this folder.
#pragma once

#include "clang/Tooling/CompilationDatabase.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Error.h"

namespace mezzo {

struct BuiltTarget {
  enum class Form {
    Converted,
    /// For a library that programs which are not enabled link too.
    Both,
    Original,
  };

  std::string Name;
  Form Built = Form::Converted;
  /// Why it has to be the original, and the way out.
  std::string Obstacle;
  /// The real path of a static library.
  std::string Archive;
  /// The names of the sources' stamps, by their real paths.
  llvm::StringMap<std::string> Stamps;
};

struct Manifest {
  /// The one with compile_commands.json.
  std::string BuildFolder;
  /// Where the conversion goes.
  std::string OutputFolder;
  std::vector<BuiltTarget> Targets;
  /// Indices into those, by the real paths of their objects.
  llvm::StringMap<unsigned> Owners;
  /// The commands that make the objects.
  std::vector<clang::tooling::CompileCommand> Commands;

  static llvm::Expected<Manifest> readFrom(const std::string &Path);
  std::string databasePath() const {
    return BuildFolder + "/compile_commands.json";
  }
  /// The real paths of the C++ and CUDA sources.
  std::vector<std::string> sources() const;
};

/// A real path.
std::string objectOf(const clang::tooling::CompileCommand &Command);

} // namespace mezzo
