// The tensors of a safetensors file from anywhere, or of the several that an index lists.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "checkpoint/files.h"
#include "checkpoint/frozen.h"
#include "checkpoint/safetensors.h"

namespace mezzo::detail::checkpoint {

class WeightSource {
 public:
  struct Entry {
    /// It stays open, so that replacing it meanwhile changes nothing.
    std::shared_ptr<InputFile> file;
    TensorPlace place;

    at::Tensor read() const { return read_tensor(*file, place); }
  };

  /// Reads and checks the headers alone. `path` is as for mezzo::load_safetensors.
  explicit WeightSource(const Path& path);

  /// By their escaped names.
  const std::map<std::string, Entry>& entries() const { return entries_; }
  const Checksums& frozen() const { return frozen_; }

 private:
  void add_file(const Path& path);
  void add_index(const Path& path);

  std::map<std::string, Entry> entries_;
  Checksums frozen_;
};

}  // namespace mezzo::detail::checkpoint
