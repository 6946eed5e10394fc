#include "tool/integration/ArchiveMembers.h"

#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace llvm;
using object::SymbolRef;

namespace mezzo {
namespace {

/// Each has the flags that set it apart from a plain definition.
using Symbols = std::map<std::string, uint32_t>;

/// Empty for what is not machine code.
Symbols globalSymbolsOf(MemoryBufferRef Bytes) {
  Symbols Found;
  const auto File =
      expectedToOptional(object::ObjectFile::createObjectFile(Bytes));
  if (!File)
    return Found;
  for (const SymbolRef &Each : (*File)->symbols()) {
    const uint32_t Flags = expectedToOptional(Each.getFlags()).value_or(0);
    const StringRef Name = expectedToOptional(Each.getName()).value_or("");
    // Nothing refers to that one, so `strip` drops it.
    if ((Flags & SymbolRef::SF_Global) && Name != "_GLOBAL_OFFSET_TABLE_")
      Found[Name.str()] = Flags & (SymbolRef::SF_Undefined |
                                   SymbolRef::SF_Weak | SymbolRef::SF_Common);
  }
  return Found;
}

bool shareDefinition(const Symbols &First, const Symbols &Second) {
  return any_of(First, [&](const auto &Each) {
    const auto Other = Second.find(Each.first);
    return Each.second == 0 && Other != Second.end() && Other->second == 0;
  });
}

Error changedAfterCompiling(StringRef Object) {
  return createStringError(
      sys::path::filename(Object) +
      " was changed after it was compiled, so its converted form cannot take "
      "its place. Leave out the step that changes the library, or call "
      "mezzo_enable on every program that links it");
}

} // namespace

ArchiveMembers::ArchiveMembers(const ObjectTable &Table, std::string Archive)
    : Table(Table), Archive(std::move(Archive)) {
  for (const auto &[Object, Planned] : Table.Objects)
    if (!Planned.Replacement.empty() && Planned.Archive == this->Archive)
      Missing.insert(Object);
}

Expected<std::string> ArchiveMembers::replacementOf(StringRef Name,
                                                    MemoryBufferRef Member) {
  std::vector<std::string> Identical, Stripped, Similar;
  for (const auto &[Object, Planned] : Table.Objects) {
    if (sys::path::filename(Object) != Name)
      continue;
    const auto Bytes = MemoryBuffer::getFile(Object);
    if (!Bytes)
      continue;
    if ((*Bytes)->getBuffer() == Member.getBuffer()) {
      Identical.push_back(Object);
      continue;
    }
    const Symbols Before = globalSymbolsOf(**Bytes);
    const Symbols Now = globalSymbolsOf(Member);
    if (Planned.Archive == Archive && Before == Now)
      Stripped.push_back(Object);
    else if (!Planned.Replacement.empty() && shareDefinition(Before, Now))
      Similar.push_back(Object);
  }
  if (Identical.empty() && Stripped.size() == 1)
    Identical = Stripped;
  if (Identical.empty() && !Similar.empty())
    return changedAfterCompiling(Similar.front());
  for (const std::string &Object : Identical)
    if (Missing.erase(Object))
      return Table.Objects.at(Object).Replacement;
  for (const std::string &Object : Identical)
    if (const std::string &Replacement = Table.Objects.at(Object).Replacement;
        !Replacement.empty())
      return Replacement;
  return std::string();
}

Error ArchiveMembers::checkNoneIsMissing() const {
  if (Missing.empty())
    return Error::success();
  return changedAfterCompiling(*Missing.begin());
}

} // namespace mezzo
