#include "rewrites/edits/PortableEdits.h"

#include "llvm/ADT/StringExtras.h"

using namespace llvm;
namespace tooling = clang::tooling;

namespace mezzo {

/// Returns whether `Next` touched the last edit, and is now part of it.
static bool extendLast(Edits &Earlier, const Edit &Next) {
  if (Earlier.empty() || Earlier.back().End != Next.Begin)
    return false;
  Earlier.back().End = Next.End;
  Earlier.back().Text += Next.Text;
  return true;
}

/// Makes one edit of those that touch, which fixes their order.
static Edits joinTouching(ArrayRef<Edit> Sorted) {
  Edits Joined;
  for (const Edit &Next : Sorted)
    if (!extendLast(Joined, Next))
      Joined.push_back(Next);
  return Joined;
}

Edits makeRepeatable(ArrayRef<Edit> Sorted, StringRef Source) {
  Edits Widened;
  for (const Edit &Next : joinTouching(Sorted)) {
    if (extendLast(Widened, Next))
      continue;
    Edit &Last = Widened.emplace_back(Next);
    if (Last.Begin != Last.End && !Last.Text.empty())
      continue;
    // YAML cannot carry part of a character, or one that is not UTF-8.
    if (Last.End < Source.size() && llvm::isASCII(Source[Last.End]))
      Last.Text += Source[Last.End++];
    else if (Last.Begin > 0 && llvm::isASCII(Source[Last.Begin - 1]))
      Last.Text.insert(0, 1, Source[--Last.Begin]);
  }
  return joinTouching(Widened);
}

tooling::Replacements toReplacements(StringRef Path, ArrayRef<Edit> Sorted) {
  tooling::Replacements Replaced;
  for (const Edit &Next : joinTouching(Sorted))
    cantFail(
        Replaced.add({Path, Next.Begin, Next.End - Next.Begin, Next.Text}));
  return Replaced;
}

Edits toEdits(const tooling::Replacements &Replaced) {
  Edits Sorted;
  for (const tooling::Replacement &Next : Replaced)
    Sorted.push_back({Next.getOffset(), Next.getOffset() + Next.getLength(),
                      Next.getReplacementText().str()});
  return Sorted;
}

} // namespace mezzo
