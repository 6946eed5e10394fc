// A checkpoint's tensors by name, whatever their layout and whichever file holds them.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/files.h"
#include "checkpoint/manifest.h"
#include "checkpoint/safetensors.h"

namespace mezzo::detail::checkpoint {

/// The tensors of one file. It copies none of them.
class TensorList {
 public:
  /// Each returns `name`.
  std::string add(const std::string& name, const at::Tensor& tensor);
  /// For a parameter, or its state or gradient, which all ranks have. 16 bits are stored as fp32.
  std::string add_trained(const std::string& name, const at::Tensor& tensor,
                          const at::Tensor& rounded = {});
  std::string add_bytes(const std::string& name, std::string_view bytes);

  const std::vector<NamedTensor>& entries() const { return entries_; }
  const std::map<std::string, TensorForm>& forms() const { return forms_; }

 private:
  std::string add_as(const std::string& name, at::Tensor tensor, c10::ScalarType type);

  std::vector<NamedTensor> entries_;
  std::map<std::string, TensorForm> forms_;
};

class TensorReader {
 public:
  TensorReader(const Path& checkpoint, const Manifest& manifest);

  /// Returns a new tensor on the host, after verifying its checksum.
  at::Tensor read(const std::string& name);
  std::string read_bytes(const std::string& name);
  void verify_unread();

 private:
  struct Entry {
    Path file;
    TensorPlace place;
    std::string checksum;
    bool is_verified = false;
  };

  at::Tensor read_plain(const std::string& name);
  at::Tensor read_shards(const std::string& name, const ShardLayout& layout);

  std::map<std::string, Entry> entries_;
  std::map<std::string, ShardLayout> shards_;
  std::map<std::string, TensorForm> forms_;
};

/// Whether `values` have the shape of `target`, and its type apart from precision.
bool can_fill(const at::Tensor& target, const at::Tensor& values);
/// For example "Float[2, 3]".
std::string type_and_shape(const at::Tensor& tensor);

}  // namespace mezzo::detail::checkpoint
