#include "tool/output/Fixes.h"

#include "rewrites/edits/PortableEdits.h"
#include "clang/Format/Format.h"

using namespace llvm;

namespace mezzo {

static bool touchesAny(ArrayRef<Edit> Sorted, const Edit &Change) {
  const Edit *Next = partition_point(
      Sorted, [&](const Edit &Each) { return Each.End < Change.Begin; });
  return Next != Sorted.end() && Next->Begin <= Change.End;
}

unsigned addOtherFixes(EditsByFile &Changes, TidyDiagnostics &Others,
                       bool FromNotes, SourceTexts &Texts) {
  unsigned Added = 0;
  for (clang::tidy::ClangTidyError &Reported : Others) {
    const auto *Fix = clang::tidy::getFixIt(Reported, FromNotes);
    if (!Fix || any_of(Fix->keys(), [&](StringRef Path) {
          return Texts.fileAt(Path).isInvalid();
        }))
      continue;
    const bool Clashes = any_of(*Fix, [&](const auto &InFile) {
      const auto Earlier = Changes.find(InFile.getKey().str());
      return Earlier != Changes.end() &&
             any_of(toEdits(InFile.getValue()), [&](const Edit &Change) {
               return touchesAny(Earlier->second, Change);
             });
    });
    if (Clashes) {
      Reported.Notes.emplace_back(
          "this fix will not be applied because it overlaps with another fix");
      continue;
    }
    ++Added;
    for (const auto &InFile : *Fix) {
      Edits &Sorted = Changes[InFile.getKey().str()];
      for (const Edit &Change : toEdits(InFile.getValue()))
        Sorted.insert(partition_point(Sorted,
                                      [&](const Edit &Each) {
                                        return Each.Begin < Change.Begin;
                                      }),
                      Change);
    }
  }
  return Added;
}

Expected<Edits> withFormatting(const Edits &Sorted, StringRef Path,
                               StringRef Source, StringRef FormatStyle) {
  auto Rules = clang::format::getStyle(FormatStyle, Path, "none", Source);
  if (!Rules)
    return Rules.takeError();
  if (Rules->DisableFormat)
    return Sorted;
  // Adding one include is no reason to reorder the others.
  Rules->SortIncludes.Enabled = false;
  auto Formatted = clang::format::formatReplacements(
      Source, toReplacements(Path, Sorted), *Rules);
  if (!Formatted)
    return Formatted.takeError();
  return toEdits(*Formatted);
}

} // namespace mezzo
