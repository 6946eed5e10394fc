#include "tool/cache/Precompiled.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/xxhash.h"

#include <sys/stat.h>

using namespace llvm;

namespace mezzo {
namespace {

constexpr StringRef Null("\0", 1);

/// The end of an entry. The sections come first, since Clang needs the start of
/// its own to be aligned.
struct Trailer {
  std::array<uint64_t, 5> SectionSizes;
  uint64_t Stamp, Counter;
  /// Of all bytes before it.
  uint64_t Checksum;
};

uint64_t checksumOf(StringRef Entry) {
  return xxh3_64bits(Entry.drop_back(sizeof(Trailer::Checksum)));
}

bool hasAnyOf(StringRef Folder, ArrayRef<StringRef> Names) {
  StringSet<> Listed{".."};
  std::error_code Problem;
  for (sys::fs::directory_iterator Next(Folder, Problem), End;
       !Problem && Next != End; Next.increment(Problem))
    Listed.insert(sys::path::filename(Next->path()));
  return any_of(Names, [&](StringRef Name) {
    return Listed.contains(Name.split('/').first) &&
           sys::fs::is_regular_file(Folder + "/" + Name);
  });
}

} // namespace

std::string NameList::join(ArrayRef<StringRef> Names) {
  return (Null + llvm::join(Names, Null) + Null).str();
}

bool NameList::contains(StringRef Name) const {
  return Text.contains((Null + Name + Null).str());
}

std::vector<StringRef> NameList::all() const {
  SmallVector<StringRef, 0> Names;
  Text.split(Names, '\0', /*MaxSplit=*/-1, /*KeepEmpty=*/false);
  return {Names.begin(), Names.end()};
}

uint64_t stampOf(StringRef Path) {
  struct stat Found = {};
  if (::stat(Path.str().c_str(), &Found) != 0)
    return 0;
  // What a folder holds is stamped name by name.
  if (S_ISDIR(Found.st_mode))
    return xxh3_64bits(Path);
  return xxh3_64bits((Path + " " + Twine(Found.st_ino) + " " +
                      Twine(Found.st_size) + " " + Twine(Found.st_ctim.tv_sec) +
                      " " + Twine(Found.st_ctim.tv_nsec))
                         .str());
}

bool Precompiled::isCurrent() const {
  uint64_t Now = 0;
  for (const StringRef Path : Paths.all())
    Now += stampOf(Path);
  return Now == Stamp;
}

bool Precompiled::isValidFor(const Preamble &Source,
                             ArrayRef<std::string> ProjectFolders) const {
  const std::vector<StringRef> Included = Includes.all();
  return !Ast.empty() && none_of(Source.SetMacros, [&](StringRef Name) {
    return Identifiers.contains(Name);
  }) && none_of(Source.MissedMacros, [&](StringRef Name) {
    return Macros.contains(Name);
  }) && none_of(ProjectFolders, [&](StringRef Folder) {
    return hasAnyOf(Folder, Included);
  });
}

std::string Precompiled::toBytes() const {
  const std::array Sections{Ast, Paths.text(), Includes.text(),
                            Identifiers.text(), Macros.text()};
  std::string Bytes = llvm::join(Sections, "");
  Trailer End{{}, Stamp, Counter, 0};
  for (auto [Size, Section] : zip_equal(End.SectionSizes, Sections))
    Size = Section.size();
  Bytes.append(reinterpret_cast<const char *>(&End), sizeof(End));
  End.Checksum = checksumOf(Bytes);
  std::memcpy(&Bytes[Bytes.size() - sizeof(End)], &End, sizeof(End));
  return Bytes;
}

std::optional<Precompiled> Precompiled::fromBytes(StringRef Bytes) {
  Trailer End{};
  if (Bytes.size() < sizeof(End))
    return std::nullopt;
  std::memcpy(&End, Bytes.end() - sizeof(End), sizeof(End));
  if (End.Checksum != checksumOf(Bytes))
    return std::nullopt;
  const auto Take = [&](size_t Section) {
    const StringRef Front = Bytes.take_front(End.SectionSizes[Section]);
    Bytes = Bytes.drop_front(Front.size());
    return Front;
  };
  return Precompiled{Take(0),
                     NameList(Take(1)),
                     End.Stamp,
                     NameList(Take(2)),
                     NameList(Take(3)),
                     NameList(Take(4)),
                     static_cast<unsigned>(End.Counter)};
}

} // namespace mezzo
