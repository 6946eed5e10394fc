#pragma once

#include "rewrites/types/TypedValue.h"

#include <map>
#include <memory>

namespace mezzo {

/// The type of each model's weights at one point in a run. Copies are cheap.
class ModelStates {
public:
  /// Where the part at `Path` was built or last cast, or null if that is
  /// unknown.
  const TypedValue *find(llvm::StringRef Path) const;
  /// Sets it for the part and everything in it.
  void set(llvm::StringRef Path, const TypedValue &Weights);
  void clear() { Known.reset(); }
  /// Returns whether this has changed.
  bool join(const ModelStates &Other);

  /// Equal for two objects only if one is an unchanged copy of the other.
  std::shared_ptr<const void> identity() const { return Known; }

private:
  using Paths = std::map<std::string, TypedValue, std::less<>>;
  std::shared_ptr<const Paths> Known;
};

/// The steps of a path are joined by this, which no name contains.
constexpr char PathSeparator = '\n';

} // namespace mezzo
