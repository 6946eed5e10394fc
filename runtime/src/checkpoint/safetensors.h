// The safetensors container: eight bytes of length, a JSON header, and the tensors back to back.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/files.h"

namespace mezzo::detail::checkpoint {

/// A tensor to write as `type`. It is converted and brought to the host only when its turn comes.
struct NamedTensor {
  std::string name;
  at::Tensor tensor;
  c10::ScalarType type;
  /// Whether all ranks have the same values, or each a shard of them.
  bool is_on_every_rank = false;
  /// The 16-bit parameter, if `tensor` is its master.
  at::Tensor rounded = {};
};

/// Between them, the checksums cover every byte of the file.
struct FileDigest {
  uint64_t bytes = 0;
  std::string header_checksum;
  std::map<std::string, std::string> tensor_checksums;
};

struct TensorPlace {
  c10::ScalarType type = c10::kByte;
  std::vector<int64_t> shape;
  uint64_t offset = 0;  ///< From the start of the file.
  uint64_t bytes = 0;
};

using Metadata = std::map<std::string, std::string>;
/// The key of an export's metadata that has the checksums of its frozen weights, as JSON.
inline constexpr const char* kFrozenKey = "mezzo.frozen";

struct Header {
  std::map<std::string, TensorPlace> places;
  Metadata metadata;
};

/// `tensor` must be contiguous and on the host.
inline std::string_view bytes_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

/// The dense, contiguous tensor whose bytes a file gets. It copies only if it must.
at::Tensor host_values(const NamedTensor& entry);

FileDigest write_safetensors(OutputFile& file, std::vector<NamedTensor> tensors,
                             const Metadata& metadata = {});

/// Checks that the tensors fill the file exactly, and the header against any `checksum`.
Header read_header(const InputFile& file, const std::string* checksum = nullptr);
at::Tensor read_tensor(const InputFile& file, const TensorPlace& place);

/// read_header() for a file of a checkpoint, whose size and tensors must be those of `digest`.
std::map<std::string, TensorPlace> read_safetensors_header(const Path& path,
                                                           const FileDigest& digest);

}  // namespace mezzo::detail::checkpoint
