#include "tool/driver/ParseCache.h"

#include "matchers/facts/FactsYaml.h"
#include "tool/driver/CompilerFlags.h"
#include "tool/output/FileWriter.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/xxhash.h"

using namespace llvm;

namespace mezzo {

// These are found through their arguments' namespace.
static json::Value toJSON(const Inclusion &Each) {
  return json::Object{{"includer", Each.Includer},
                      {"offset", Each.Offset},
                      {"name", Each.Name},
                      {"target", Each.Target},
                      {"location", Each.Location}};
}

static bool fromJSON(const json::Value &Value, Inclusion &Each,
                     json::Path Path) {
  json::ObjectMapper Fields(Value, Path);
  return Fields && Fields.map("includer", Each.Includer) &&
         Fields.map("offset", Each.Offset) && Fields.map("name", Each.Name) &&
         Fields.map("target", Each.Target) &&
         Fields.map("location", Each.Location);
}

static json::Value toJSON(const FileFacts &Facts) { return toYaml(Facts); }

static bool fromJSON(const json::Value &Value, FileFacts &Facts, json::Path) {
  return !errorToBool(
      factsFromYaml(Value.getAsString().value_or("")).moveInto(Facts));
}

/// A file that was edited during its parse has the stamp of the new text.
static bool describesDisk(const FileFacts &Facts) {
  return all_of(Facts.Sources, [](const SourceFile &Source) {
    const auto Text = MemoryBuffer::getFile(Source.Path);
    return Text && xxh3_64bits((*Text)->getBuffer()) == Source.Hash;
  });
}

std::string ParseCache::pathFor(StringRef Source) const {
  return Folder + "/" + utohexstr(xxh3_64bits(Source)) + ".json";
}

std::string ParseCache::stampFor(StringRef Source,
                                 const ParsedSource &Parsed) const {
  std::string All = utostr(stampOf(ownPath())) + " " + utostr(stampOf(Source));
  for (const auto &Command : Commands.getCompileCommands(Source))
    All += "\n" + Command.Directory + "\n" + join(Command.CommandLine, "\n");
  for (const Inclusions &OfCommand : Parsed.Included)
    for (const Inclusion &Each : OfCommand)
      All += " " + utostr(stampOf(Each.Location));
  return utohexstr(xxh3_64bits(All));
}

std::optional<ParsedSource> ParseCache::find(StringRef Source) const {
  if (Folder.empty())
    return std::nullopt;
  const auto Text = MemoryBuffer::getFile(pathFor(Source));
  const std::optional<json::Value> Stored =
      Text ? expectedToOptional(json::parse((*Text)->getBuffer()))
           : std::nullopt;
  if (!Stored)
    return std::nullopt;
  json::Path::Root Root;
  json::ObjectMapper Fields(*Stored, Root);
  ParsedSource Parsed;
  std::string Stamp;
  if (Fields && Fields.map("stamp", Stamp) &&
      Fields.map("included", Parsed.Included) &&
      Stamp == stampFor(Source, Parsed) && Fields.map("facts", Parsed.Facts) &&
      all_of(Parsed.Facts, describesDisk))
    return Parsed;
  return std::nullopt;
}

void ParseCache::store(StringRef Source, const ParsedSource &Parsed) const {
  if (Folder.empty())
    return;
  std::ignore = sys::fs::remove(verdictPathFor(Source));
  if (!Parsed.Diagnostics.empty() ||
      !all_of(Parsed.Facts, std::mem_fn(&FileFacts::Compiles)))
    return;
  std::string Text;
  raw_string_ostream(Text) << json::Value(
      json::Object{{"stamp", stampFor(Source, Parsed)},
                   {"included", Parsed.Included},
                   {"facts", Parsed.Facts}});
  consumeError(writeIfDifferent(pathFor(Source), Text));
}

std::string ParseCache::verdictPathFor(StringRef Source) const {
  return pathFor(Source) + ".compiles";
}

static std::string verdictOn(StringRef Source, const Contents &Replaced) {
  std::string Verdict = Source.str();
  for (const auto &[Path, Text] : Replaced)
    Verdict += "\n" + Path.str() + " " + utohexstr(xxh3_64bits(Text));
  return Verdict;
}

bool ParseCache::compilesWith(StringRef Source,
                              const Contents &Replaced) const {
  const std::string Verdict = verdictOn(Source, Replaced);
  if (Verdicts.contains(Verdict))
    return true;
  if (Folder.empty())
    return false;
  const auto Stored = MemoryBuffer::getFile(verdictPathFor(Source));
  return Stored && (*Stored)->getBuffer() == Verdict;
}

void ParseCache::noteCompilesWith(StringRef Source, const Contents &Replaced) {
  const std::string Verdict = verdictOn(Source, Replaced);
  Verdicts.insert(Verdict);
  if (!Folder.empty())
    consumeError(writeIfDifferent(verdictPathFor(Source), Verdict));
}

} // namespace mezzo
