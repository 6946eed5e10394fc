#include "checkpoint/safetensors.h"

#include <ATen/ops/empty.h>
#include <c10/util/safe_numerics.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "checkpoint/checksum.h"
#include "checkpoint/json.h"
#include "checkpoint/refusal.h"
#include "torch_compat/proxy.h"
#include "torch_compat/scalar_types.h"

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
    {compat::kFloat8E8M0, "F8_E8M0"},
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
    if (name != wanted) continue;
    if (type == c10::ScalarType::Undefined) refuse("this LibTorch lacks the tensor type ", name);
    return type;
  }
  refuse("'", wanted, "' is not a tensor type");
}

std::string header_for(const std::vector<NamedTensor>& tensors, const Metadata& metadata) {
  Json header = {{kMetadataKey, metadata}};
  header[kMetadataKey]["format"] = "pt";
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

}  // namespace

at::Tensor host_values(const NamedTensor& entry) {
  at::Tensor values = compat::with_own_memory(entry.tensor).to(c10::kCPU);
  if (values.layout() != c10::kStrided) values = values.to_dense();
  const at::Tensor converted = values.to(entry.type);
  if (entry.type == c10::kHalf && values.scalar_type() != c10::kHalf &&
      (converted.isinf() & values.isfinite()).any().item<bool>()) {
    refuse("'", entry.name, "' has values that are too large for fp16.\nUse torch::kBFloat16.");
  }
  return converted.resolve_conj().resolve_neg().contiguous();
}

FileDigest write_safetensors(OutputFile& file, std::vector<NamedTensor> tensors,
                             const Metadata& metadata) {
  // With the widest types first, every tensor is aligned for a reader that maps the file.
  std::stable_sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) {
    return c10::elementSize(a.type) > c10::elementSize(b.type);
  });
  const std::string header = header_for(tensors, metadata);
  file.write(header);
  FileDigest digest{header.size(), checksum_of(header), {}};
  for (NamedTensor& entry : tensors) {
    const at::Tensor values = host_values(entry);
    entry.tensor.reset();
    file.write(bytes_of(values));
    digest.bytes += values.nbytes();
    digest.tensor_checksums[entry.name] = checksum_of(bytes_of(values));
  }
  return digest;
}

Header read_header(const InputFile& file, const std::string* checksum) {
  uint64_t length = 0;
  if (file.size() < kLengthBytes) refuse("it has no header");
  file.read(0, &length, kLengthBytes);
  if (length > std::min(kMaxJsonBytes, file.size() - kLengthBytes)) {
    refuse("its header has an impossible length");
  }
  const std::string text = file.read(0, kLengthBytes + length);
  if (checksum != nullptr && checksum_of(text) != *checksum)
    refuse("its header fails its checksum");

  const Json entries = parse_json(std::string_view(text).substr(kLengthBytes));
  Header header;
  std::vector<std::pair<uint64_t, uint64_t>> extents;
  for (const auto& [name, entry] : members_of(entries)) {
    if (name == kMetadataKey) {
      if (!entry.is_null()) entry.get_to(header.metadata);
      continue;
    }
    const TensorPlace& place = header.places[name] = place_from(name, entry, text.size());
    extents.emplace_back(place.offset, place.bytes);
  }

  std::sort(extents.begin(), extents.end());
  uint64_t end = text.size();
  for (const auto& [offset, bytes] : extents) {
    if (offset != end) refuse("its tensors overlap or leave a gap");
    if (bytes > file.size() - end) refuse("it ends before its tensors do");
    end += bytes;
  }
  if (end != file.size()) refuse("its tensors do not fill it");
  return header;
}

at::Tensor read_tensor(const InputFile& file, const TensorPlace& place) {
  at::Tensor tensor = at::empty(place.shape, place.type);
  file.read(place.offset, tensor.data_ptr(), place.bytes);
  return tensor;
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
    Header header = read_header(file, &digest.header_checksum);
    const auto has_same_name = [](const auto& a, const auto& b) { return a.first == b.first; };
    if (!std::equal(header.places.begin(), header.places.end(), digest.tensor_checksums.begin(),
                    digest.tensor_checksums.end(), has_same_name)) {
      refuse("its tensors are not those of the manifest");
    }
    return std::move(header.places);
  } catch (const std::exception& error) {
    refuse("'", name, "' is corrupt: ", error.what(), ".");
  }
}

}  // namespace mezzo::detail::checkpoint
