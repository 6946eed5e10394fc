#include "tool/output/UnifiedDiff.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;

namespace mezzo {
namespace {

constexpr size_t ContextLines = 3;

/// Each line keeps its ending.
std::vector<StringRef> splitLines(StringRef Text) {
  std::vector<StringRef> Lines;
  while (!Text.empty()) {
    Lines.push_back(
        Text.take_front(std::min(Text.find('\n'), Text.size() - 1) + 1));
    Text = Text.drop_front(Lines.back().size());
  }
  return Lines;
}

/// The old lines [First, End) become `NewLines`.
struct Change {
  size_t First, End;
  std::vector<std::string> NewLines;
};

std::vector<Change> changesOf(StringRef Source, ArrayRef<StringRef> Lines,
                              ArrayRef<Edit> Sorted) {
  const auto LineAt = [&](size_t Offset) -> size_t {
    return partition_point(Lines,
                           [&](StringRef Line) {
                             return Line.begin() <= Source.begin() + Offset;
                           }) -
           Lines.begin() - 1;
  };
  std::vector<Change> Changes;
  while (!Sorted.empty()) {
    Change Next{LineAt(Sorted.front().Begin), 0, {}};
    const auto Start =
        static_cast<unsigned>(Lines[Next.First].begin() - Source.begin());
    Edits Group;
    for (; !Sorted.empty() &&
           (Group.empty() || LineAt(Sorted.front().Begin) <= Next.End);
         Sorted = Sorted.drop_front()) {
      const Edit &Each = Sorted.front();
      Next.End = LineAt(Each.End) + 1;
      Group.push_back({Each.Begin - Start, Each.End - Start, Each.Text});
    }
    const std::string Text = applyEdits(
        Source.slice(Start, Lines[Next.End - 1].end() - Source.begin()), Group);
    // An inserted line touches a neighbour that does not change.
    const std::vector<StringRef> Split = splitLines(Text);
    ArrayRef<StringRef> New = Split;
    for (; Next.First < Next.End && !New.empty() &&
           New.front() == Lines[Next.First];
         ++Next.First)
      New = New.drop_front();
    for (; Next.First < Next.End && !New.empty() &&
           New.back() == Lines[Next.End - 1];
         --Next.End)
      New = New.drop_back();
    Next.NewLines.assign(New.begin(), New.end());
    Changes.push_back(std::move(Next));
  }
  return Changes;
}

void addLine(std::string &Patch, char Sign, StringRef Line) {
  Patch.append(1, Sign).append(Line);
  if (!Line.ends_with("\n"))
    Patch += "\n\\ No newline at end of file\n";
}

} // namespace

std::string unifiedDiff(StringRef Path, StringRef Source,
                        ArrayRef<Edit> Sorted) {
  const std::vector<StringRef> Lines = splitLines(Source);
  const std::vector<Change> Changes = changesOf(Source, Lines, Sorted);
  // A tab tells `patch` where a name with spaces ends.
  std::string Patch = formatv("--- a/{0}{1}\n+++ b/{0}{1}\n", Path.ltrim('/'),
                              Path.contains(' ') ? "\t" : "");
  ptrdiff_t Growth = 0;
  for (size_t I = 0; I < Changes.size();) {
    const size_t First =
        Changes[I].First - std::min(Changes[I].First, ContextLines);
    const ptrdiff_t GrowthBefore = Growth;
    std::string Body;
    size_t Line = First;
    do {
      for (; Line < Changes[I].First; ++Line)
        addLine(Body, ' ', Lines[Line]);
      for (; Line < Changes[I].End; ++Line, --Growth)
        addLine(Body, '-', Lines[Line]);
      for (const std::string &New : Changes[I].NewLines) {
        addLine(Body, '+', New);
        ++Growth;
      }
      ++I;
    } while (I < Changes.size() && Changes[I].First - Line <= 2 * ContextLines);
    for (const size_t End = std::min(Lines.size(), Line + ContextLines);
         Line < End; ++Line)
      addLine(Body, ' ', Lines[Line]);
    Patch += formatv("@@ -{0},{1} +{2},{3} @@\n{4}", First + 1, Line - First,
                     First + 1 + GrowthBefore,
                     Line - First + Growth - GrowthBefore, Body);
  }
  return Patch;
}

} // namespace mezzo
