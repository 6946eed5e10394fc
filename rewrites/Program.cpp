#include "rewrites/Program.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/StringSet.h"

using namespace llvm;

namespace mezzo {

using Definers = StringMap<SmallVector<const FileFacts *, 1>>;

static bool hasMain(const FileFacts &File) {
  return any_of(File.Functions, [](const Function &Defined) {
    return Defined.Role == FunctionRole::Main;
  });
}

static size_t sharedPathLength(const FileFacts &Left, const FileFacts &Right) {
  const auto [Stop, Unused] =
      std::mismatch(Left.MainFile.begin(), Left.MainFile.end(),
                    Right.MainFile.begin(), Right.MainFile.end());
  return Stop - Left.MainFile.begin();
}

static Program link(std::vector<const FileFacts *> Seeds,
                    const Definers &Libraries) {
  Program Linked;
  Linked.Files = std::move(Seeds);
  SmallPtrSet<const FileFacts *, 8> Included(from_range, Linked.Files);
  const FileFacts &First = *Linked.Files.front();
  StringSet<> InFirstFile;
  for (const Function &Defined : First.Functions)
    InFirstFile.insert(Defined.Id);
  for (size_t I = 0; I < Linked.Files.size(); ++I) {
    for (const std::string &Wanted : Linked.Files[I]->Undefined) {
      if (InFirstFile.contains(Wanted))
        continue;
      const auto Found = Libraries.find(Wanted);
      if (Found == Libraries.end()) {
        Linked.IsComplete = false;
        continue;
      }
      if (any_of(Found->second,
                 [&](auto *File) { return Included.count(File); }))
        continue;
      // A tree of examples has many a `Net::forward`. The nearest one is meant.
      const FileFacts *Nearest = *max_element(Found->second, [&](auto *Left,
                                                                 auto *Right) {
        return sharedPathLength(First, *Left) < sharedPathLength(First, *Right);
      });
      Included.insert(Nearest);
      Linked.Files.push_back(Nearest);
    }
  }
  return Linked;
}

std::vector<Program> linkPrograms(ArrayRef<FileFacts> Files,
                                  const std::set<std::string> &Requested) {
  Definers Libraries;
  for (const FileFacts &File : Files)
    if (!hasMain(File))
      for (const Function &Defined : File.Functions)
        Libraries[Defined.Id].push_back(&File);

  std::vector<Program> Programs;
  std::set<std::string> Reached;
  for (const FileFacts &File : Files) {
    if (!hasMain(File))
      continue;
    Program &Linked = Programs.emplace_back(link({&File}, Libraries));
    Linked.HasMain = true;
    for (const FileFacts *Member : Linked.Files) {
      Reached.insert(Member->MainFile);
      Linked.IsRequested |= Requested.count(Member->MainFile) > 0;
    }
  }

  std::vector<const FileFacts *> Rest;
  for (const FileFacts &File : Files)
    if (Requested.count(File.MainFile) && !Reached.count(File.MainFile))
      Rest.push_back(&File);
  if (!Rest.empty())
    Programs.emplace_back(link(std::move(Rest), Libraries)).IsRequested = true;
  return Programs;
}

} // namespace mezzo
