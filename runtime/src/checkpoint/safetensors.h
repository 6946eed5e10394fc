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

/// `tensor` must be contiguous and on the host.
inline std::string_view bytes_of(const at::Tensor& tensor) {
  return {static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()};
}

FileDigest write_safetensors(OutputFile& file, std::vector<NamedTensor> tensors);

/// Checks the file's size and header against `digest`, and that its tensors fill it exactly.
std::map<std::string, TensorPlace> read_safetensors_header(const Path& path,
                                                           const FileDigest& digest);

}  // namespace mezzo::detail::checkpoint
