#include "tool/integration/ObjectTable.h"

#include "tool/output/FileWriter.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;

namespace mezzo {

template <class T>
static json::Object objectFrom(const std::map<std::string, T> &Entries) {
  json::Object All;
  for (const auto &[Key, Value] : Entries)
    All[Key] = Value;
  return All;
}

// These are found through their arguments' namespace.
static json::Value toJSON(const PlannedObject &Object) {
  return json::Object{{"stamp", Object.Stamp},
                      {"source", Object.Source},
                      {"forced", objectFrom(Object.Forced)},
                      {"originals", objectFrom(Object.Originals)},
                      {"replacement", Object.Replacement},
                      {"archive", Object.Archive},
                      {"hashes", objectFrom(Object.Hashes)}};
}

static bool fromJSON(const json::Value &Value, PlannedObject &Object,
                     json::Path Path) {
  json::ObjectMapper Fields(Value, Path);
  return Fields && Fields.map("stamp", Object.Stamp) &&
         Fields.map("source", Object.Source) &&
         Fields.map("forced", Object.Forced) &&
         Fields.map("originals", Object.Originals) &&
         Fields.map("replacement", Object.Replacement) &&
         Fields.map("archive", Object.Archive) &&
         Fields.map("hashes", Object.Hashes);
}

static bool fromJSON(const json::Value &Value, ObjectTable &Table,
                     json::Path Path) {
  json::ObjectMapper Fields(Value, Path);
  return Fields && Fields.map("objects", Table.Objects) &&
         Fields.map("precompiled", Table.Precompiled) &&
         Fields.map("edited", Table.Edited) &&
         Fields.map("manifest", Table.ManifestPath);
}

StringRef ObjectTable::firstEditedAmong(ArrayRef<std::string> Paths) const {
  std::map<sys::fs::UniqueID, StringRef> ByFile;
  sys::fs::UniqueID File;
  for (const std::string &Path : Edited)
    if (!sys::fs::getUniqueID(Path, File))
      ByFile[File] = Path;
  for (const std::string &Path : Paths)
    if (!sys::fs::getUniqueID(Path, File) && ByFile.count(File))
      return ByFile[File];
  return "";
}

std::string ObjectTable::pathIn(StringRef Folder) {
  return (Folder + "/objects.json").str();
}

std::string ObjectTable::commonStampIn(StringRef Folder) {
  return (Folder + "/common.stamp").str();
}

std::string ObjectTable::editedStampIn(StringRef Folder) {
  return (Folder + "/edited.stamp").str();
}

Expected<ObjectTable> ObjectTable::readFrom(StringRef Folder) {
  const auto Text = MemoryBuffer::getFile(pathIn(Folder));
  if (!Text)
    return createStringError("cannot read " + pathIn(Folder) + ": " +
                             Text.getError().message() +
                             "; build the whole target once");
  Expected<ObjectTable> Table = json::parse<ObjectTable>((*Text)->getBuffer());
  if (!Table)
    return createStringError(pathIn(Folder) + " is damaged (" +
                             toString(Table.takeError()) +
                             "); delete it, and build again");
  return Table;
}

Error ObjectTable::writeTo(StringRef Folder) const {
  std::string Text;
  raw_string_ostream(Text) << json::Value(
      json::Object{{"objects", objectFrom(Objects)},
                   {"precompiled", objectFrom(Precompiled)},
                   {"edited", Edited},
                   {"manifest", ManifestPath}});
  return writeWhole(pathIn(Folder), Text);
}

uint64_t hashOfFile(StringRef Path) {
  const auto Text = MemoryBuffer::getFile(Path);
  return Text ? xxh3_64bits((*Text)->getBuffer()) : 0;
}

} // namespace mezzo
