// An archive does not say where a member came from, and `strip` or `objcopy`
// may have changed the member since.
#pragma once

#include "tool/integration/ObjectTable.h"
#include "llvm/Support/MemoryBufferRef.h"

#include <set>

namespace mezzo {

/// Tells which of the plan's objects the members of one archive are.
class ArchiveMembers {
public:
  /// `Archive` is a real path.
  ArchiveMembers(const ObjectTable &Table, std::string Archive);

  /// Empty if the member is to stay. Fails if it may be an object with a
  /// replacement, but has been changed in a way that the replacement would
  /// lack.
  llvm::Expected<std::string> replacementOf(llvm::StringRef Name,
                                            llvm::MemoryBufferRef Member);
  /// For after the last member.
  llvm::Error checkNoneIsMissing() const;

private:
  const ObjectTable &Table;
  const std::string Archive;
  /// The library's own objects with replacements that no member has matched
  /// yet.
  std::set<std::string> Missing;
};

} // namespace mezzo
