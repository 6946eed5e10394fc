#include "rewrites/program/Program.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringSet.h"

using namespace llvm;

namespace mezzo {

/// For each function, the files that define it, sorted by path.
using Definers = StringMap<SmallVector<const FileFacts *, 1>>;

static bool hasMain(const FileFacts &File) {
  return any_of(File.Functions, [](const Function &Defined) {
    return Defined.Role == FunctionRole::Main;
  });
}

static bool comesBefore(const FileFacts *Left, const FileFacts *Right) {
  return Left->MainFile < Right->MainFile;
}

/// A tree of examples has many a `Net::forward`. The one whose path has most in
/// common with the program's is meant, and sorts next to it.
static const FileFacts *nearestTo(const FileFacts &File,
                                  ArrayRef<const FileFacts *> Sorted) {
  const auto SharedLength = [&](const FileFacts *Other) {
    return mismatch(File.MainFile, Other->MainFile).first -
           File.MainFile.begin();
  };
  const auto *Next = lower_bound(Sorted, &File, comesBefore);
  if (Next == Sorted.end() ||
      (Next != Sorted.begin() && SharedLength(Next[-1]) >= SharedLength(*Next)))
    --Next;
  return *Next;
}

static Program link(ArrayRef<const FileFacts *> Seeds,
                    const Definers &Libraries) {
  Program Linked;
  StringSet<> Known;
  const auto Add = [&](const FileFacts *File) {
    Linked.Files.push_back(File);
    for (const Function &Defined : File->Functions)
      Known.insert(Defined.Id);
  };
  for_each(Seeds, Add);
  for (size_t I = 0; I < Linked.Files.size(); ++I)
    for (const std::string &Wanted : Linked.Files[I]->Undefined) {
      if (Known.contains(Wanted))
        continue;
      if (const auto Found = Libraries.find(Wanted); Found != Libraries.end())
        Add(nearestTo(*Seeds.front(), Found->second));
      else
        Linked.IsComplete = false;
    }
  return Linked;
}

std::vector<Program> linkPrograms(ArrayRef<FileFacts> Files,
                                  const std::set<std::string> &Requested,
                                  Orphans Kept) {
  // The result must not depend on the order in which the files were read.
  auto Sorted = to_vector(make_pointer_range(Files));
  stable_sort(Sorted, comesBefore);
  const auto IsRequested = [&](const FileFacts *File) {
    return Requested.count(File->MainFile) > 0;
  };

  Definers Libraries;
  for (const FileFacts *File : Sorted)
    if (!hasMain(*File))
      for (const Function &Defined : File->Functions)
        Libraries[Defined.Id].push_back(File);

  std::vector<Program> Programs;
  StringSet<> Reached;
  for (const FileFacts *File : Sorted) {
    if (!hasMain(*File))
      continue;
    Program &Linked = Programs.emplace_back(link(File, Libraries));
    Linked.HasMain = true;
    Linked.IsRequested = any_of(Linked.Files, IsRequested);
    for (const FileFacts *Member : Linked.Files)
      Reached.insert(Member->MainFile);
  }

  erase_if(Sorted, [&](const FileFacts *File) {
    return Reached.contains(File->MainFile) ||
           (Kept == Orphans::Requested && !IsRequested(File));
  });
  if (!Sorted.empty()) {
    Program Rest = link(Sorted, Libraries);
    Rest.IsBesideMain = !Programs.empty();
    Rest.IsRequested = any_of(Sorted, IsRequested);
    Programs.push_back(std::move(Rest));
  }
  return Programs;
}

} // namespace mezzo
