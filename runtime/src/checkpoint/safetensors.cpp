#include "checkpoint/safetensors.h"

#include <c10/util/safe_numerics.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "checkpoint/checksum.h"
#include "checkpoint/json.h"
#include "checkpoint/refusal.h"
#include "torch_compat/proxy.h"

namespace mezzo::detail::checkpoint {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "safetensors is little-endian");

constexpr uint64_t kLengthBytes = sizeof(uint64_t);
constexpr const char* kMetadataKey = "__metadata__";

constexpr std::array<std::pair<c10::ScalarType, std::string_view>, 19> kSafetensorsTypes{{
    {c10::kBool, "BOOL"},
    {c10::kByte, "U8"},
    {c10::kChar, "I8"},
    {c10::kUInt16, "U16"},
    {c10::kShort, "I16"},
    {c10::kUInt32, "U32"},
    {c10::kInt, "I32"},
    {c10::kUInt64, "U64"},
    {c10::kLong, "I64"},
    {c10::kFloat8_e4m3fn, "F8_E4M3"},
    {c10::kFloat8_e4m3fnuz, "F8_E4M3FNUZ"},
    {c10::kFloat8_e5m2, "F8_E5M2"},
    {c10::kFloat8_e5m2fnuz, "F8_E5M2FNUZ"},
    {c10::kFloat8_e8m0fnu, "F8_E8M0"},
    {c10::kHalf, "F16"},
    {c10::kBFloat16, "BF16"},
    {c10::kFloat, "F32"},
    {c10::kDouble, "F64"},
    {c10::kComplexFloat, "C64"},
}};

std::string_view type_name_of(const NamedTensor& entry) {
  for (const auto& [type, name] : kSafetensorsTypes) {
    if (type == entry.type) return name;
  }
  refuse("'", entry.name, "' has the type ", entry.type, ", which safetensors cannot hold.");
}

c10::ScalarType type_named(const std::string& wanted) {
  for (const auto& [type, name] : kSafetensorsTypes) {
    if (name == wanted) return type;
  }
  refuse("'", wanted, "' is not a tensor type");
}

std::string header_for(const std::vector<NamedTensor>& tensors) {
  Json header = {{kMetadataKey, {{"format", "pt"}}}};
  uint64_t offset = 0;
  for (const NamedTensor& entry : tensors) {
    if (header.contains(entry.name)) refuse("the name '", entry.name, "' is used twice.");
    if (entry.tensor.is_meta()) refuse("'", entry.name, "' is a meta tensor, and has no values.");
    const uint64_t end = offset + entry.tensor.numel() * c10::elementSize(entry.type);
    header[entry.name] = {{"dtype", type_name_of(entry)},
                          {"shape", entry.tensor.sizes().vec()},
                          {"data_offsets", Json::array({offset, end})}};
    offset = end;
  }
  std::string text = header.dump();
  text.append((kLengthBytes - text.size() % kLengthBytes) % kLengthBytes, ' ');
  const uint64_t length = text.size();
  if (length > kMaxJsonBytes) refuse("the names of the tensors take too much room.");
  std::string prefix(kLengthBytes, '\0');
  std::memcpy(prefix.data(), &length, kLengthBytes);
  return prefix + text;
}

TensorPlace place_from(const std::string& name, const Json& entry, uint64_t data_offset) {
  TensorPlace place{type_named(entry.at("dtype").get<std::string>()),
                    shape_from(entry.at("shape"))};
  const std::vector<int64_t> range = shape_from(entry.at("data_offsets"));
  place.bytes = c10::elementSize(place.type);
  bool overflowed = false;
  for (const int64_t size : place.shape) {
    overflowed |= c10::mul_overflows(place.bytes, static_cast<uint64_t>(size), &place.bytes);
  }
  if (overflowed || range.size() != 2 || range[1] < range[0] ||
      place.bytes != static_cast<uint64_t>(range[1] - range[0])) {
    refuse("the shape of '", name, "' does not match its size");
  }
  place.offset = data_offset + range[0];
  return place;
}

std::map<std::string, TensorPlace> places_in(const InputFile& file, const FileDigest& digest) {
  uint64_t length = 0;
  file.read(0, &length, kLengthBytes);
  if (length > std::min(kMaxJsonBytes, file.size() - kLengthBytes)) {
    refuse("its header has an impossible length");
  }
  const std::string header = file.read(0, kLengthBytes + length);
  if (checksum_of(header) != digest.header_checksum) refuse("its header fails its checksum");

  const Json entries = parse_json(std::string_view(header).substr(kLengthBytes));
  std::map<std::string, TensorPlace> places;
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  for (const auto& [name, entry] : members_of(entries)) {
    if (name == kMetadataKey) continue;
    if (digest.tensor_checksums.count(name) == 0) refuse("'", name, "' is not in the manifest");
    const TensorPlace& place = places[name] = place_from(name, entry, header.size());
    extents.emplace_back(place.offset, place.bytes);
  }
  if (places.size() != digest.tensor_checksums.size()) refuse("it lacks a tensor of the manifest");

  std::sort(extents.begin(), extents.end());
  uint64_t end = header.size();
  for (const auto& [offset, bytes] : extents) {
    if (offset != end || bytes > file.size() - end) refuse("its tensors overlap or leave a gap");
    end += bytes;
  }
  if (end != file.size()) refuse("its tensors do not fill it");
  return places;
}

}  // namespace

FileDigest write_safetensors(OutputFile& file, std::vector<NamedTensor> tensors) {
  // With the widest types first, every tensor is aligned for a reader that maps the file.
  std::stable_sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) {
    return c10::elementSize(a.type) > c10::elementSize(b.type);
  });
  const std::string header = header_for(tensors);
  file.write(header);
  FileDigest digest{header.size(), checksum_of(header), {}};
  for (const NamedTensor& entry : tensors) {
    at::Tensor values = compat::with_own_memory(entry.tensor).to(c10::kCPU);
    if (values.layout() != c10::kStrided) values = values.to_dense();
    values = values.to(entry.type).resolve_conj().resolve_neg().contiguous();
    file.write(bytes_of(values));
    digest.bytes += values.nbytes();
    digest.tensor_checksums[entry.name] = checksum_of(bytes_of(values));
  }
  return digest;
}

std::map<std::string, TensorPlace> read_safetensors_header(const Path& path,
                                                           const FileDigest& digest) {
  const std::string name = path.filename().string();
  if (!is_present(path)) refuse("its file '", name, "' is missing.");
  const InputFile file(path);
  if (file.size() != digest.bytes) {
    refuse("'", name, "' is ", file.size() < digest.bytes ? "truncated" : "corrupt", ": it has ",
           file.size(), " bytes, and should have ", digest.bytes, ".");
  }
  try {
    return places_in(file, digest);
  } catch (const std::exception& error) {
    refuse("'", name, "' is corrupt: ", error.what(), ".");
  }
}

}  // namespace mezzo::detail::checkpoint
