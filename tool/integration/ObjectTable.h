// What the plan leaves for the compiler's and the linker's launchers.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <map>
#include <vector>

namespace mezzo {

struct PlannedObject {
  /// The file that is touched when the rest of this changes.
  std::string Stamp;
  /// As in UnitCopies.
  std::string Source;
  std::map<std::string, std::string> Forced, Originals;
  /// For a library that unconverted programs link too. If set, the object is
  /// built from the original text, and the converted one goes to this path.
  std::string Replacement;
  /// The real path of its target, if that is a static library.
  std::string Archive;
  /// What hashOfFile() gives for each of its inputs while the plan holds.
  std::map<std::string, uint64_t> Hashes;

  bool isConverted() const { return !Source.empty() || !Forced.empty(); }
};

struct ObjectTable {
  /// By the real path of the object, or of the header to be precompiled.
  std::map<std::string, PlannedObject> Objects, Precompiled;
  /// The real paths of the files with edits.
  std::vector<std::string> Edited;
  /// The build plans again once this file is touched.
  std::string ManifestPath;

  /// The first of `Edited` that one of these paths leads to, or else empty.
  llvm::StringRef firstEditedAmong(llvm::ArrayRef<std::string> Paths) const;

  static std::string pathIn(llvm::StringRef Folder);
  /// Every object depends on this stamp too.
  static std::string commonStampIn(llvm::StringRef Folder);
  /// This one is touched when `Edited` changes.
  static std::string editedStampIn(llvm::StringRef Folder);
  static llvm::Expected<ObjectTable> readFrom(llvm::StringRef Folder);
  llvm::Error writeTo(llvm::StringRef Folder) const;
};

/// Zero if it cannot be read.
uint64_t hashOfFile(llvm::StringRef Path);

} // namespace mezzo
