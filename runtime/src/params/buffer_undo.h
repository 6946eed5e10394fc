#pragma once

#include <ATen/core/Tensor.h>

#include <utility>
#include <vector>

namespace mezzo::detail::params {

/// While one lives, the buffers that its thread writes are remembered. They go back afterwards.
class BufferUndo {
 public:
  BufferUndo();
  BufferUndo(const BufferUndo&) = delete;
  BufferUndo& operator=(const BufferUndo&) = delete;
  ~BufferUndo();

  /// The innermost on this thread, or null.
  static BufferUndo* current();
  void before_write(const at::Tensor& buffer);

 private:
  BufferUndo* outer_;
  std::vector<std::pair<at::Tensor, at::Tensor>> saved_;
};

}  // namespace mezzo::detail::params
