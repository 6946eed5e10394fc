#include "checkpoint/manifest.h"

#include <charconv>
#include <cmath>

#include "checkpoint/checksum.h"
#include "checkpoint/json.h"
#include "checkpoint/refusal.h"

namespace mezzo::detail::checkpoint {
namespace {

constexpr const char* kFormatName = "mezzo checkpoint";
constexpr int64_t kFormatVersion = 2;
/// Leaves a loaded counter room to grow without overflow.
constexpr int64_t kMaxCounter = int64_t{1} << 62;

/// The first line, which holds the checksum of all the others.
std::string seal_of(std::string_view rest) { return R"({"xxh3": ")" + checksum_of(rest) + "\",\n"; }

Json real_json(double number) {
  if (std::isfinite(number)) return number;
  if (std::isnan(number)) return "nan";
  return number > 0 ? "inf" : "-inf";
}

double real_from(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  const auto word = json.get<std::string>();
  if (word == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (word != "inf" && word != "-inf") refuse("'", word, "' is not a number");
  return (word == "inf" ? 1 : -1) * std::numeric_limits<double>::infinity();
}

struct ValueJson {
  Json operator()(std::monostate /*undefined*/) const { return nullptr; }
  Json operator()(double number) const { return real_json(number); }
  Json operator()(const StoredTensor& stored) const { return {{"tensor", stored.name}}; }
  Json operator()(const StoredBytes& stored) const { return {{"bytes", stored.name}}; }
  template <class Integer>
  Json operator()(Integer integer) const {
    return integer;
  }
};

Value value_from(const Json& json) {
  if (json.is_null()) return {};
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<int64_t>() < 0) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (!json.is_object()) return real_from(json);
  if (json.contains("bytes")) return StoredBytes{json.at("bytes").get<std::string>()};
  return StoredTensor{json.at("tensor").get<std::string>()};
}

Json record_json(const Record& record) {
  Json json = Json::object();
  for (const auto& [key, value] : record) json[key] = std::visit(ValueJson(), value);
  return json;
}

Record record_from(const Json& json) {
  Record record;
  for (const auto& [key, value] : members_of(json)) record[key] = value_from(value);
  return record;
}

Json files_json(const std::map<std::string, FileDigest>& files) {
  Json json = Json::object();
  for (const auto& [name, digest] : files) {
    json[name] = {{"bytes", digest.bytes},
                  {"header", digest.header_checksum},
                  {"tensors", digest.tensor_checksums}};
  }
  return json;
}

std::map<std::string, FileDigest> files_from(const Json& json) {
  std::map<std::string, FileDigest> files;
  for (const auto& [name, file] : members_of(json)) {
    if (name != escaped(name)) refuse("'", escaped(name), "' is not a plain file name");
    files[name] = {static_cast<uint64_t>(count_from(file.at("bytes"))),
                   file.at("header").get<std::string>(),
                   file.at("tensors").get<std::map<std::string, std::string>>()};
  }
  return files;
}

Json forms_json(const std::map<std::string, TensorForm>& forms) {
  Json json = Json::object();
  for (const auto& [name, form] : forms) {
    json[name] = {{"complex", form.is_complex},
                  {"sparse_shape", form.sparse_shape ? Json(*form.sparse_shape) : Json()},
                  {"coalesced", form.is_coalesced}};
  }
  return json;
}

std::map<std::string, TensorForm> forms_from(const Json& json) {
  std::map<std::string, TensorForm> forms;
  for (const auto& [name, entry] : members_of(json)) {
    TensorForm& form = forms[name];
    form.is_complex = entry.at("complex").get<bool>();
    form.is_coalesced = entry.at("coalesced").get<bool>();
    if (const Json& shape = entry.at("sparse_shape"); !shape.is_null()) {
      form.sparse_shape = shape_from(shape);
    }
  }
  return forms;
}

Json shards_json(const std::map<std::string, ShardLayout>& shards) {
  Json json = Json::object();
  for (const auto& [name, layout] : shards)
    json[name] = {{"shape", layout.shape}, {"strides", layout.strides}, {"count", layout.count}};
  return json;
}

std::map<std::string, ShardLayout> shards_from(const Json& json) {
  std::map<std::string, ShardLayout> shards;
  for (const auto& [name, entry] : members_of(json)) {
    shards[name] = {shape_from(entry.at("shape")), shape_from(entry.at("strides")),
                    count_from(entry.at("count"))};
  }
  return shards;
}

Json optimizer_json(const OptimizerRecord& optimizer) {
  Json groups = Json::array(), state = Json::object();
  for (const GroupRecord& group : optimizer.groups) {
    groups.push_back({{"parameters", group.parameters}, {"options", record_json(group.options)}});
  }
  for (const auto& [name, record] : optimizer.state) state[name] = record_json(record);
  return {{"kind", optimizer.kind},
          {"groups", std::move(groups)},
          {"state", std::move(state)},
          {"own_class", optimizer.own_class},
          {"own_archive", optimizer.own_archive},
          {"pending_gradients", optimizer.pending_gradients}};
}

OptimizerRecord optimizer_from(const Json& json) {
  OptimizerRecord optimizer;
  json.at("kind").get_to(optimizer.kind);
  json.at("own_class").get_to(optimizer.own_class);
  json.at("own_archive").get_to(optimizer.own_archive);
  json.at("pending_gradients").get_to(optimizer.pending_gradients);
  size_t parameters = 0;
  for (const Json& group : elements_of(json.at("groups"))) {
    optimizer.groups.push_back(
        {group.at("parameters").get<std::vector<std::string>>(), record_from(group.at("options"))});
    parameters += optimizer.groups.back().parameters.size();
  }
  if (!optimizer.pending_gradients.empty() && optimizer.pending_gradients.size() != parameters) {
    refuse("the pending gradients do not match the parameters");
  }
  for (const auto& [name, record] : members_of(json.at("state"))) {
    optimizer.state[name] = record_from(record);
  }
  return optimizer;
}

Json session_json(const session::SessionState& session) {
  Json scale;
  if (session.loss_scale) {
    scale = {{"scale", session.loss_scale->scale},
             {"credit", session.loss_scale->credit},
             {"clean_updates", session.loss_scale->clean_updates}};
  }
  return {{"global_steps", session.global_steps},
          {"skipped_steps", session.skipped_steps},
          {"global_samples", session.global_samples},
          {"loss_scale", std::move(scale)},
          {"scheduled_updates", session.scheduled_updates},
          {"program_sets_rates", session.program_sets_rates},
          {"accumulation_steps", session.accumulation_steps},
          {"pending_steps", session.pending_steps},
          {"precision", session.decisions.empty() ? Json() : Json::parse(session.decisions)}};
}

kernels::LossScale loss_scale_from(const Json& json) {
  const auto scale = json.at("scale").get<double>();
  if (scale < std::numeric_limits<float>::min() || scale > std::numeric_limits<float>::max()) {
    refuse(scale, " is not a loss scale");
  }
  return {static_cast<float>(scale),
          static_cast<int32_t>(count_from(json.at("credit"), std::numeric_limits<int32_t>::max())),
          count_from(json.at("clean_updates"), kMaxCounter)};
}

session::SessionState session_from(const Json& json) {
  const auto counter = [&](const char* key) { return count_from(json.at(key), kMaxCounter); };
  session::SessionState session;
  session.global_steps = counter("global_steps");
  session.skipped_steps = counter("skipped_steps");
  session.global_samples = counter("global_samples");
  session.scheduled_updates = counter("scheduled_updates");
  session.accumulation_steps = counter("accumulation_steps");
  session.pending_steps = counter("pending_steps");
  session.program_sets_rates = json.at("program_sets_rates").get<bool>();
  if (!json.at("loss_scale").is_null()) session.loss_scale = loss_scale_from(json.at("loss_scale"));
  if (const auto found = json.find("precision"); found != json.end() && !found->is_null()) {
    session.decisions = found->dump();
  }
  return session;
}

Manifest manifest_from(const Json& json, int64_t version) {
  Manifest manifest;
  manifest.files = files_from(json.at("files"));
  manifest.forms = forms_from(json.at("forms"));
  json.at("model").get_to(manifest.model);
  json.at("outside_parameters").get_to(manifest.outside_parameters);
  if (!json.at("optimizer").is_null()) manifest.optimizer = optimizer_from(json.at("optimizer"));
  manifest.session = session_from(json.at("session"));
  const Json& ranks = json.at("random");
  // Rank 0's entry is required.
  for (size_t rank = 0; rank == 0 || rank < ranks.size(); ++rank) {
    RandomRecord& random = manifest.random.emplace_back();
    ranks.at(rank).at("cpu").get_to(random.cpu);
    ranks.at(rank).at("cuda").get_to(random.cuda);
  }
  manifest.client = record_from(json.at("client"));
  if (version < 2) return manifest;
  manifest.shards = shards_from(json.at("shards"));
  json.at("frozen").get_to(manifest.frozen);
  json.at("loaders").get_to(manifest.loaders);
  manifest.rotation = count_from(json.at("rotation"), kMaxCounter);
  return manifest;
}

}  // namespace

std::string manifest_text(const Manifest& manifest) {
  Json random = Json::array();
  for (const RandomRecord& rank : manifest.random) {
    random.push_back({{"cpu", rank.cpu}, {"cuda", rank.cuda}});
  }
  const Json json = {
      {"format", kFormatName},
      {"version", kFormatVersion},
      {"files", files_json(manifest.files)},
      {"forms", forms_json(manifest.forms)},
      {"shards", shards_json(manifest.shards)},
      {"model", manifest.model},
      {"frozen", manifest.frozen},
      {"loaders", manifest.loaders},
      {"rotation", manifest.rotation},
      {"outside_parameters", manifest.outside_parameters},
      {"optimizer", manifest.optimizer ? optimizer_json(*manifest.optimizer) : Json()},
      {"session", session_json(manifest.session)},
      {"random", random},
      {"client", record_json(manifest.client)}};
  const std::string whole = json.dump(1);
  const std::string rest = whole.substr(whole.find('\n') + 1) + "\n";
  std::string text = seal_of(rest) + rest;
  if (text.size() > kMaxJsonBytes) refuse("its manifest would be too large to load.");
  return text;
}

Manifest read_manifest(const Path& checkpoint) {
  const std::string text = read_small_file(checkpoint / kManifestName, kMaxJsonBytes);
  const std::string_view rest = std::string_view(text).substr(text.find('\n') + 1);
  const bool is_intact = text.substr(0, text.size() - rest.size()) == seal_of(rest);
  int64_t version = 0;
  try {
    const Json json = parse_json(text);
    version = count_from(json.at("version"));
    if (version <= kFormatVersion) {
      if (!is_intact) refuse("it fails its checksum");
      if (version < 1 || json.at("format") != kFormatName) refuse("its format is unknown");
      return manifest_from(json, version);
    }
  } catch (const std::exception& error) {
    refuse("'", kManifestName, "' is truncated or corrupt: ", error.what(), ".");
  }
  refuse("it has format version ", version, is_intact ? "" : " or is corrupt",
         ", and this release reads up to version ", kFormatVersion,
         ".\nLoad it with a newer mezzo.");
}

std::string digests_text(const std::map<std::string, FileDigest>& files) {
  return files_json(files).dump();
}

std::map<std::string, FileDigest> digests_from(std::string_view text) {
  return files_from(parse_json(text));
}

std::string session_text(const session::SessionState& session) {
  return session_json(session).dump();
}

session::SessionState session_from_text(std::string_view text) {
  return session_from(parse_json(text));
}

std::string escaped(std::string_view name) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  std::string text;
  for (const char letter : name) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte < ' ' || byte > '~' || letter == '%' || letter == '/' || letter == '#') {
      text += {'%', kDigits[byte / 16], kDigits[byte % 16]};
    } else {
      text += letter;
    }
  }
  return text;
}

std::string unescaped(std::string_view name) {
  std::string bytes;
  for (size_t i = 0; i < name.size(); ++i) {
    auto byte = static_cast<unsigned char>(name[i]);
    if (byte == '%' && i + 2 < name.size()) {
      std::from_chars(name.data() + i + 1, name.data() + i + 3, byte, 16);
      i += 2;
    }
    bytes += static_cast<char>(byte);
  }
  if (escaped(bytes) != name) refuse("it is corrupt: '", name, "' is not a valid name.");
  return bytes;
}

}  // namespace mezzo::detail::checkpoint
