#include "checkpoint/weight_source.h"

#include <set>

#include "checkpoint/json.h"
#include "checkpoint/manifest.h"
#include "checkpoint/refusal.h"

namespace mezzo::detail::checkpoint {
namespace {

constexpr const char* kModelFile = "model.safetensors";
constexpr const char* kModelIndex = "model.safetensors.index.json";

Path weights_in(const Path& folder) {
  for (const char* name : {kModelFile, kModelIndex}) {
    if (is_present(folder / name)) return folder / name;
  }
  refuse("that folder has neither '", kModelFile, "' nor '", kModelIndex, "'.");
}

}  // namespace

WeightSource::WeightSource(const Path& path) {
  const Path file = std::filesystem::is_directory(path) ? weights_in(path) : path;
  file.extension() == ".json" ? add_index(file) : add_file(file);
}

void WeightSource::add_file(const Path& path) {
  const auto file = std::make_shared<InputFile>(path);
  Header header;
  try {
    header = read_header(*file);
    if (const auto found = header.metadata.find(kFrozenKey); found != header.metadata.end())
      frozen_.merge(parse_json(found->second).get<Checksums>());
  } catch (const std::exception& error) {
    refuse("'", path.filename().string(), "' is truncated, or is not safetensors: ", error.what(),
           ".");
  }
  for (const auto& [name, place] : header.places) {
    if (!entries_.emplace(escaped(name), Entry{file, place}).second)
      refuse("two of its files hold '", name, "'.");
  }
}

void WeightSource::add_index(const Path& path) {
  const std::string text = read_small_file(path, kMaxJsonBytes);
  std::map<std::string, std::string> file_of;
  try {
    parse_json(text).at("weight_map").get_to(file_of);
  } catch (const std::exception&) {
    refuse("'", path.filename().string(), "' is not an index: it has no valid \"weight_map\".");
  }
  std::set<std::string> added;
  for (const auto& [name, file] : file_of) {
    if (Path(file).has_parent_path()) refuse("'", file, "' is not a file beside the index.");
    if (added.insert(file).second) add_file(path.parent_path() / file);
    if (entries_.count(escaped(name)) == 0)
      refuse("the index lists '", name, "', but '", file, "' does not hold it.");
  }
}

}  // namespace mezzo::detail::checkpoint
