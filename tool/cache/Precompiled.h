// Library headers, compiled once, with all that is needed to tell whether they
// still mean the same.
#pragma once

#include "tool/cache/Preamble.h"

namespace mezzo {

/// A set of names, each between two nulls.
class NameList {
public:
  NameList() = default;
  explicit NameList(llvm::StringRef Text) : Text(Text) {}

  static std::string join(llvm::ArrayRef<llvm::StringRef> Names);

  bool contains(llvm::StringRef Name) const;
  std::vector<llvm::StringRef> all() const;
  llvm::StringRef text() const { return Text; }

private:
  llvm::StringRef Text;
};

/// It points into bytes that someone else keeps.
struct Precompiled {
  /// Clang's own format. Empty if the headers cannot be compiled apart from the
  /// project, which is worth remembering too.
  llvm::StringRef Ast;
  /// Every path that Clang looked at, whether or not it was there.
  NameList Paths;
  /// The sum of their stampOf(), as each was before Clang read it.
  uint64_t Stamp = 0;
  /// What the headers include or ask after, as spelled.
  NameList Includes;
  NameList Identifiers, Macros;
  /// The next `__COUNTER__`, which Clang restores only with its own validation.
  unsigned Counter = 0;

  /// Whether no header has changed, gone, or appeared ahead of another.
  bool isCurrent() const;
  /// Whether loading these headers first leaves the source's meaning alone: the
  /// project's macros and folders do not affect them, and their macros do not
  /// affect the project's directives.
  bool isValidFor(const Preamble &Source,
                  llvm::ArrayRef<std::string> ProjectFolders) const;

  std::string toBytes() const;
  /// Nothing if the bytes are damaged.
  static std::optional<Precompiled> fromBytes(llvm::StringRef Bytes);
};

/// Changes with any write to the file, even one that keeps its size and date.
uint64_t stampOf(llvm::StringRef Path);

} // namespace mezzo
