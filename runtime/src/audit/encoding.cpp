#include "audit/encoding.h"

#include <cstring>
#include <nlohmann/json.hpp>
#include <stdexcept>

namespace mezzo::audit_record {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Request, steps, traces, nudges, withheld, infers, is_brief,
                                   profiles_after)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Setup, precision, device, is_emulated, lowers_all)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Parameter, name, shape, optimizer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Site, file, line, op, layer, uses_layer, ordinal)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Values, site, backward, type, origin, count, overflowed, flushed,
                                   error, added_error, reach, whole_numbers_changed, largest,
                                   exponents)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Overflow, step, site, origin, backward, largest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Decision, step, name, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Gradient, parameter, norm, sketch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Call, binary, address)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Owner, stack, op, layer)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Slice, kind, phase, name, owners, thread, depth, begin, end)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Holding, owner, phase, bytes, time)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Profile, new_names, new_owners, thread, nanoseconds, slices,
                                   held, changes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Step, optimizer, losses, gradients, skipped, scale, seconds,
                                   peak_bytes, values, regions, profile)

namespace {

using Json = nlohmann::json;

struct EntryHeader {
  uint32_t kind;
  uint32_t size;
};

/// A program's names may be any bytes, and CBOR's text must be UTF-8.
void mend_text(Json& object) {
  for (Json& field : object) {
    if (field.is_structured()) mend_text(field);
    if (!field.is_string()) continue;
    field = Json::parse(field.dump(-1, ' ', false, Json::error_handler_t::replace));
  }
}

std::string cbor_of(Json object) {
  mend_text(object);
  std::string bytes;
  Json::to_cbor(object, bytes);
  return bytes;
}

template <size_t Kind = 0>
Entry entry_of(size_t kind, const Json& body) {
  if constexpr (Kind == std::variant_size_v<Entry>) {
    throw std::runtime_error("an entry is of no known kind");
  } else {
    if (kind != Kind) return entry_of<Kind + 1>(kind, body);
    return body.get<std::variant_alternative_t<Kind, Entry>>();
  }
}

}  // namespace

std::string encode(const Request& request) { return cbor_of(request); }

std::string encode(const Entry& entry) {
  const std::string body = std::visit([](const auto& each) { return cbor_of(each); }, entry);
  const EntryHeader header{static_cast<uint32_t>(entry.index()),
                           static_cast<uint32_t>(body.size())};
  return std::string(reinterpret_cast<const char*>(&header), sizeof header) + body;
}

Request decode_request(std::string_view bytes) { return Json::from_cbor(bytes).get<Request>(); }

std::optional<Entry> take_entry(std::string_view& bytes) {
  EntryHeader header{};
  if (bytes.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  if (bytes.size() - sizeof header < header.size) return std::nullopt;
  const Json body = Json::from_cbor(bytes.substr(sizeof header, header.size));
  bytes.remove_prefix(sizeof header + header.size);
  return entry_of(header.kind, body);
}

}  // namespace mezzo::audit_record
