// Edits as values. Wrapping inserts at both ends, so wraps can nest.
#pragma once

#include "matchers/facts/Facts.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace mezzo {

struct Edit {
  unsigned Begin = 0;
  unsigned End = 0;
  std::string Text;
  /// Sorts edits that are at the same offset: first closing brackets, from the
  /// inside out, then whole lines, then opening brackets, from the outside in.
  int64_t Order = 0;
};

using Edits = std::vector<Edit>;

/// Wraps the site as `Function([&] { return SITE; })`, or where a lambda will
/// not do as `Function().around(SITE)`.
Edits wrapInRegion(const Site &Expression, llvm::StringRef Function);

/// Wraps the site as `Function(SITE)` or `Function(SITE, Argument)`.
Edits wrapInCall(const Site &Expression, llvm::StringRef Function,
                 llvm::StringRef Argument = "");

Edit replace(const Site &Expression, std::string Text);

/// Makes the site a call of `Function`, with its receiver, if it has one, as
/// the first argument. Unless `KeepArguments`, that is the only one.
Edits redirectCall(const Site &Call, llvm::StringRef Function,
                   bool KeepArguments = true);

Edit appendTo(const Site &Expression, std::string Text);

/// On a line of its own if its neighbours have theirs, and indented like them.
Edit insertStatement(const InsertionPoint &Insertion, llvm::StringRef Statement,
                     llvm::StringRef Source);

/// For a site that is a whole statement. Its line goes too, if it has its own.
Edit removeStatement(const Site &Expression, llvm::StringRef Source);

void sortEdits(Edits &All);

/// `Sorted` must not overlap.
std::string applyEdits(llvm::StringRef Source, llvm::ArrayRef<Edit> Sorted);

/// The line ending that `Source` uses.
llvm::StringRef newlineOf(llvm::StringRef Source);

} // namespace mezzo
