#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

namespace mezzo::detail::params {

/// A scope guard that restores the buffers which its thread wrote during the scope.
class BufferUndo {
 public:
  BufferUndo();
  BufferUndo(const BufferUndo&) = delete;
  BufferUndo& operator=(const BufferUndo&) = delete;
  ~BufferUndo();

  /// The innermost guard on this thread, or null.
  static BufferUndo* current();
  void before_write(const at::Tensor& buffer);
  bool has_seen_writes() const { return !saved_.empty(); }

 private:
  BufferUndo* outer_;
  std::vector<std::pair<at::Tensor, at::Tensor>> saved_;
};

}  // namespace mezzo::detail::params
